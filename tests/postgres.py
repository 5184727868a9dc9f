"""Real servers on loopback: PostgreSQL from the folder in POSTGRES_BIN, and the program in PGBOUNCER."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

needs_postgres = pytest.mark.skipif("POSTGRES_BIN" not in os.environ, reason="no PostgreSQL")
needs_pgbouncer = pytest.mark.skipif("PGBOUNCER" not in os.environ, reason="no PgBouncer")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "--auth=trust", "--username=midline", "--no-sync")
        self.url = f"postgresql://midline@127.0.0.1:{self._port}/postgres"

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k {self._folder}"
        self._run("pg_ctl", "start", "--wait", "-o", options, "--log", f"{self._folder}/log")

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    @contextmanager
    def read_only(self):
        def set_to(value):
            with self.session() as admin:
                admin.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
                admin.execute("SELECT pg_reload_conf()")
                while admin.execute("SHOW default_transaction_read_only").fetchone() != (value,):
                    pass

        set_to("on")
        try:
            yield
        finally:
            set_to("off")

    @contextmanager
    def locked(self, table="midline_side"):
        with self.session() as admin, admin.transaction():
            admin.execute(f"LOCK TABLE {table}")
            yield

    @contextmanager
    def frozen(self):
        """Stop the backend of each open session, as a hung disk does. New sessions still work."""
        backends = self.sessions()
        try:
            _signal_all(backends, signal.SIGSTOP)
            yield
        finally:
            _signal_all(backends, signal.SIGCONT)

    def sessions(self, condition="true"):
        others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
        with self.session() as admin:
            rows = admin.execute(f"SELECT pid FROM pg_stat_activity WHERE {others} AND {condition}")
            return [pid for (pid,) in rows]

    def session(self):
        import psycopg

        return psycopg.connect(self.url, autocommit=True)

    def _run(self, program, *arguments):
        command = [f"{os.environ['POSTGRES_BIN']}/{program}", "-D", f"{self._folder}/data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)


def _signal_all(processes, number):
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(process, number)


@contextmanager
def running():
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder)
        server.start()
        try:
            yield server
        finally:
            server.crash()


@contextmanager
def pooled(server):
    """The URL of a PgBouncer in transaction mode, at which all clients share one session of the server."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "users").write_text('"midline" ""\n')
        Path(folder, "ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={urlsplit(server.url).port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = trust\n"
            f"auth_file = {folder}/users\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        command, user = [os.environ["PGBOUNCER"], f"{folder}/ini"], "nobody" if os.geteuid() == 0 else None
        with subprocess.Popen(command, user=user, stderr=subprocess.PIPE, text=True) as bouncer:
            try:
                assert any("process up" in line for line in bouncer.stderr)
                yield f"postgresql://midline@127.0.0.1:{port}/postgres"
            finally:
                bouncer.kill()
