"""`midline serve --workers`, as real processes."""

import os
import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest

from sdks import HI
from serving import needs_serve, samples, served, until
from support import chat_reply, server

pytestmark = needs_serve

PATH, ASKED = "/acme/v1/chat/completions", {"model": "small", "messages": HI}


def pids_of(gateway):
    return [int(pid) for pid in re.findall(r"Worker (\d+) is starting", gateway.log)]


def counted(gateway):
    return samples(httpx2.get(f"{gateway.url}/metrics", timeout=60).text)


def is_refusing(gateway):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(gateway.url.rpartition(":")[2]))) != 0


@contextmanager
def two_workers_with_a_call_each(folder):
    """Gives the gateway, the calls, and the event that lets the provider answer them."""
    arrived, may_answer, calls = threading.Semaphore(0), threading.Event(), []

    def handle(handler, _):
        arrived.release()
        may_answer.wait(120)
        handler.reply(200, chat_reply())

    with (
        server(handle) as url,
        served("--workers=2", f"--upstream=acme={url}/v1", TMPDIR=str(folder)) as gateway,
        ThreadPoolExecutor() as threads,
    ):
        until(lambda: len(pids_of(gateway)) == 2)
        try:
            for other in pids_of(gateway):
                os.kill(other, signal.SIGSTOP)
                try:
                    calls.append(threads.submit(httpx2.post, gateway.url + PATH, json=ASKED, timeout=120))
                    assert arrived.acquire(timeout=60)
                finally:
                    os.kill(other, signal.SIGCONT)
            yield gateway, calls, may_answer
        finally:
            may_answer.set()


def test_metrics_are_summed_and_a_worker_that_dies_is_replaced(tmp_path):
    with two_workers_with_a_call_each(tmp_path) as (gateway, calls, may_answer):
        assert counted(gateway)["midline_calls"] == 2
        os.kill(pids_of(gateway)[0], signal.SIGKILL)
        until(lambda: len(pids_of(gateway)) == 3)
        assert counted(gateway)["midline_calls"] == 1
        may_answer.set()
        assert calls[0].result().status_code == 200
        os.kill(pids_of(gateway)[1], signal.SIGTERM)
        until(lambda: len(pids_of(gateway)) == 4)
        assert httpx2.post(gateway.url + PATH, json=ASKED, timeout=60).status_code == 200
        until(lambda: counted(gateway)['midline_requests_total{status="200",upstream="acme"}'] == 2)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_all_workers_drain_at_a_stop_and_nothing_is_left(stop, tmp_path):
    with two_workers_with_a_call_each(tmp_path) as (gateway, calls, may_answer):
        assert len(list(tmp_path.iterdir())) == 1
        gateway.process.send_signal(stop)
        until(lambda: is_refusing(gateway))
        may_answer.set()
        assert [call.result().status_code for call in calls] == [200, 200]
        # The pipe ends only when every process that has it has ended. It holds no second announcement.
        assert gateway.process.stdout.read() == ""
        assert (list(tmp_path.iterdir()), gateway.log.count("status=200")) == ([], 2)
        assert "Traceback" not in gateway.log


def test_a_mistake_in_the_settings_is_shown_once_and_starts_no_worker():
    with served("--workers=3", "--pipeline=missing:pipeline") as gateway:
        assert gateway.process.wait(60) == 2
        assert (gateway.log.count("cannot be loaded"), pids_of(gateway)) == (1, [])


def test_the_soft_limit_of_open_files_is_raised():
    resource = pytest.importorskip("resource")
    if not hasattr(resource, "prlimit"):
        pytest.skip("only Linux shows another process's limits")
    with served(files=(256, 1024)) as gateway:
        assert gateway.url
        assert resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE) == (1024, 1024)
