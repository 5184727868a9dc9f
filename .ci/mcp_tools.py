"""Saves the tools that an MCP server lists, for the schema tests.

    python .ci/mcp_tools.py tools/git.json mcp-server-git
    MCP_TOOLS=tools pytest tests/adapters/test_schemas.py

The server is asked only for `tools/list`, over stdio, in an empty folder and with no credentials.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path


def list_tools(server: subprocess.Popen) -> list[dict]:
    def send(**message) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

    def ask(method: str, **params) -> dict:
        send(id=method, method=method, params=params)
        for line in server.stdout:
            if line.startswith("{") and (reply := json.loads(line)).get("id") == method:
                return reply["result"]
        sys.exit(f"The server did not answer {method}.")

    client = {"name": "midline", "version": "0"}
    ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
    send(method="notifications/initialized")
    page = ask("tools/list")
    tools = page["tools"]
    while cursor := page.get("nextCursor"):
        page = ask("tools/list", cursor=cursor)
        tools += page["tools"]
    return tools


def main(path: str, *command: str) -> None:
    with tempfile.TemporaryDirectory() as home:
        environment = {"PATH": os.environ["PATH"], "HOME": home}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        with subprocess.Popen(command, cwd=home, env=environment, **pipes) as server:
            deadline = threading.Timer(60, server.kill)
            deadline.start()
            try:
                tools = list_tools(server)
            finally:
                deadline.cancel()
                server.kill()
    Path(path).write_text(json.dumps(tools, indent=1))
    print(f"{len(tools)} tools in {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
