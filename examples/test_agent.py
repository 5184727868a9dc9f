"""The example agent as a process, with an MCP server on stdio and the fake provider on loopback."""

import os
import shlex
import signal
import subprocess
import sys
from itertools import count, takewhile
from pathlib import Path

import pytest

from midline.testing import Call, FakeProvider, Say

pytest.importorskip("mcp")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="it sends SIGINT")

SERVER = """
import time
from mcp.server import MCPServer

server = MCPServer("pages")

@server.tool()
def page(number: int) -> str:
    time.sleep(60 * (number < 0))
    return f"Page {number}. " * 200

server.run()
"""


def test_it_summarises_is_interrupted_and_resumes(tmp_path):
    numbers = count()

    def answer(body):
        if "write nothing but the summary" in str(body["messages"][-1]):
            return "Several pages were read."
        number = next(numbers)
        calls = [Call("page", {"number": -1 if number == 12 else number})] * (number < 15)
        return Say("Reading." if calls else "All done.", reasoning="Next.", calls=calls)

    fake = FakeProvider(answer)
    with fake.serve() as url:
        command = [sys.executable, Path(__file__).with_name("agent.py"), "anthropic/claude-sonnet-5-6"]
        command += "--server", shlex.join([sys.executable, "-c", SERVER]), "--budget", "5000"
        options = {
            "cwd": tmp_path,
            "env": os.environ | {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "none"},
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        # A shell has its background jobs ignore SIGINT, and they pass that on.
        with subprocess.Popen(
            command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options, **pipes
        ) as agent:
            print("Read the book.", file=agent.stdin, flush=True)
            before = list(takewhile(lambda line: '"number":-1' not in line, iter(agent.stdout.readline, "")))
            agent.send_signal(signal.SIGINT)
            assert "[interrupted]" in agent.communicate(timeout=50)[0]
        resumed = subprocess.check_output(command, input="\n", text=True, timeout=50, **options)

    assert any("history.summarized" in line for line in before)
    assert "All done." in resumed
    assert all(
        exchange.error is None and b"Read the book." in exchange.content for exchange in fake.exchanges
    )
    assert b"interrupted before it returned" in fake.exchanges[-3].content
