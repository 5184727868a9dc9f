"""Stores under faults: locks, a frozen server, deleted files and forks."""

import multiprocessing
import os
import pickle
import shutil
import sqlite3
import threading
from contextlib import closing, contextmanager, nullcontext
from functools import partial

import anyio
import pytest

from midline import PostgresStore, SQLiteStore, StoreError, User

from postgres import needs_pgbouncer, needs_postgres, pooled, running

forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(scope="module")
def server():
    with running() as server:
        yield server


@pytest.fixture
def path(tmp_path):
    (tmp_path / "state").mkdir()
    return tmp_path / "state" / "store.db"


def keep(store, key):
    store.keep({key: b"value"}, owner=b"owner", seconds=60)


def kept(store, *keys):
    return set(store.recall(keys, seconds=1))


def once_it_works(action):
    for _ in range(100):
        try:
            return action()
        except StoreError:
            pass
    return action()


@needs_postgres
@pytest.mark.parametrize("is_pooled", [False, pytest.param(True, marks=needs_pgbouncer)])
@pytest.mark.parametrize("fault", ["locked", "frozen"])
def test_postgres_fails_in_time_and_recovers(server, fault, is_pooled):
    with (
        pooled(server) if is_pooled else nullcontext(server.url) as url,
        PostgresStore(url, timeout=0.3, connections=1) as store,
    ):
        once_it_works(partial(keep, store, b"before"))
        with getattr(server, fault)():
            with pytest.raises(StoreError):
                keep(store, b"during")
            while fault == "locked" and server.sessions("wait_event_type = 'Lock'"):
                pass  # or each try would use up one of the server's connections
        assert once_it_works(partial(kept, store, b"before", b"during")) == {b"before"}


@needs_postgres
def test_the_first_use_of_postgres_has_a_deadline(server):
    with PostgresStore(server.url) as store:
        keep(store, b"first")
    with server.locked("midline_version"), pytest.raises(StoreError):
        kept(PostgresStore(server.url, timeout=0.2), b"first")


@needs_postgres
def test_a_commit_that_gets_no_answer_has_a_deadline(server):
    slow = """
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); END';
        CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON midline_messages INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION slow()
    """
    with PostgresStore(server.url, timeout=0.3) as store, server.session() as admin:
        once_it_works(partial(keep, store, b"commit"))
        admin.execute(slow)
        with pytest.raises(StoreError, match="did not answer in time"):
            store.append("slow", [User("Hi")], after=0)


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def test_a_locked_file_is_read_and_a_write_gives_up(path, monkeypatch):
    monkeypatch.setattr("midline.archive.sqlite._SIDE_SECONDS", 0.05)
    keep(store := SQLiteStore(path, timeout=3600), b"before")
    with locked(path):
        assert kept(store, b"before") == {b"before"}
        with pytest.raises(StoreError, match="locked"):
            keep(store, b"during")


@pytest.mark.anyio
async def test_stuck_calls_leave_the_threads_that_others_use(path):
    release, stuck = threading.Event(), []

    class Stuck(SQLiteStore):
        def keep(self, *arguments, **options):
            stuck.append(self)
            release.wait()

    store = Stuck(path)
    async with anyio.create_task_group() as tasks:
        for _ in range(50):
            tasks.start_soon(partial(store.akeep, {}, owner=b"", seconds=1))
        while len(stuck) < 40:
            await anyio.sleep(0.001)
        in_use = anyio.to_thread.current_default_thread_limiter().borrowed_tokens
        release.set()
    assert in_use == 0


@pytest.mark.anyio
async def test_the_event_loop_runs_while_many_keys_are_read(path):
    keep(store := SQLiteStore(path), b"1")
    turns = []

    async def other():
        turns.append("other")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(other)
        turns += await store.arecall([b"%d" % number for number in range(1000)], seconds=1)
    assert turns == ["other", b"1"]


def delete(*suffixes):
    return lambda path: [os.unlink(f"{path}{suffix}") for suffix in suffixes]


def replace(path):
    SQLiteStore(other := path.with_name("other.db"))
    other.replace(path)


LOSSES = {
    "all": (delete("", "-wal", "-shm"), False),
    "the main file": (delete(""), False),
    "the folder": (lambda path: shutil.rmtree(path.parent), False),
    "replaced": (replace, False),
    "the log": (delete("-wal"), True),
    "the log and its index": (delete("-wal", "-shm"), True),
    "the index": (delete("-shm"), True),
}


def obey(path, orders):
    store = SQLiteStore(path)
    while True:
        action, *keys = orders.recv()
        orders.send(action(store, *keys))


@contextmanager
def another_process(path):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=obey, args=(path, theirs))
    process.start()
    theirs.close()
    try:
        yield lambda *order: ours.send(order) or ours.recv()
    finally:
        process.kill()
        process.join()


@forks
@pytest.mark.parametrize("loss", LOSSES)
def test_two_processes_go_on_in_one_private_file_after_a_loss(path, loss):
    (lose, survives), store = LOSSES[loss], SQLiteStore(path)
    with another_process(path) as there:
        keep(store, b"old")
        there(keep, b"old too")
        lose(path)
        keep(store, b"ours")
        there(keep, b"theirs")
        keys = b"ours", b"theirs", b"old", b"old too"
        assert kept(store, *keys) == there(kept, *keys) == set(keys if survives else keys[:2])
        assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}
    assert SQLiteStore(path).append("c", [User("Hi")], after=0) == 1
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_store_that_has_been_used_can_be_pickled(path):
    keep(store := SQLiteStore(path), b"key")
    assert kept(pickle.loads(pickle.dumps(store)), b"key") == {b"key"}


@forks
@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgres", marks=needs_postgres)])
def test_a_child_that_is_forked_during_a_write_can_write(kind, path, request):
    store = SQLiteStore(path) if kind == "sqlite" else PostgresStore(request.getfixturevalue("server").url)
    is_writing, is_forking = threading.Event(), threading.Event()

    class Slow(dict):
        def __getitem__(self, key):
            is_writing.set()
            is_forking.wait()
            return b"value"

    os.register_at_fork(before=is_forking.set)
    writer = threading.Thread(target=partial(store.keep, Slow({b"parent": b""}), owner=b"", seconds=60))
    writer.start()
    is_writing.wait()
    child = multiprocessing.get_context("fork").Process(target=keep, args=(store, b"child"))
    child.start()
    child.join()
    writer.join()
    assert kept(store, b"parent", b"child") == {b"parent", b"child"}
