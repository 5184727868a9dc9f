"""Several workers of `midline serve` on one port, under uvicorn's supervisor."""

import os
import shutil
import signal
import socket
import threading
from multiprocessing import parent_process
from tempfile import TemporaryDirectory

from prometheus_client.multiprocess import mark_process_dead
from uvicorn import Config
from uvicorn.supervisors import Multiprocess

from midline.proxy.gateway.call_log import logger
from midline.proxy.gateway.metrics import SHARED_FOLDER


class _Supervisor(Multiprocess):
    def __init__(self, config: Config, listener: socket.socket) -> None:
        super().__init__(config, [listener])
        self._pids: set[int | None] = set()

    def init_processes(self) -> None:
        super().init_processes()
        self._note_changes()

    def keep_subprocess_alive(self) -> None:
        super().keep_subprocess_alive()
        self._note_changes()

    def terminate_all(self) -> None:
        for listener in self.sockets:  # or new callers would wait in its queue until the last call has ended
            listener.close()
        super().terminate_all()

    def _note_changes(self) -> None:
        """Log each worker that has come or gone, and take one that has gone out of the calls under way."""
        before, self._pids = self._pids, {process.pid for process in self.processes}
        for pid in before - self._pids:
            mark_process_dead(pid)  # type: ignore[no-untyped-call]
            logger.warning("Worker %s has ended.", pid)
        for pid in self._pids - before:
            logger.info("Worker %s is starting.", pid)


def supervise(config: Config, listener: socket.socket) -> None:
    """Keep the workers running until a signal stops them. They share their metrics through a folder."""
    with TemporaryDirectory(prefix="midline-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        _Supervisor(config, listener).run()


def end_with_the_supervisor() -> None:
    """Have this worker drain and stop if its supervisor is killed, and so cannot tell it to."""

    def watch() -> None:
        if supervisor := parent_process():
            supervisor.join()
            signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=watch, name="midline-supervisor", daemon=True).start()


def tidy_if_orphaned() -> None:
    """Delete the folder of the metrics, if this worker's supervisor was killed before it could."""
    if (supervisor := parent_process()) and not supervisor.is_alive():
        shutil.rmtree(os.environ[SHARED_FOLDER], ignore_errors=True)
