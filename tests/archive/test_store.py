import multiprocessing
import os
import random
import signal
import sqlite3
import time
from contextlib import closing

import pytest

import midline
from midline import SQLiteStore, User

from support import CLAUDE, OPENING, history_from

# Writers are forked from a small server process, which is quick and inherits none of the tests' threads.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["midline.archive", "pytest", "support"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "conversations.db"


def test_appends_load_back_and_conversations_are_separate(path):
    store, history = SQLiteStore(path), history_from(CLAUDE)
    assert store.append("a'; DROP TABLE messages; --", history[:2], after=0) == 2
    assert store.append("a'; DROP TABLE messages; --", history[2:], after=2) == 4
    store.append("b", OPENING, after=0)
    store.delete("b")
    assert [SQLiteStore(path).load(name) for name in (*store.conversations(), "b")] == [history, []]
    assert path.stat().st_mode & 0o077 == 0


def test_a_stale_writer_gets_a_conflict_and_a_bad_append_adds_nothing(path):
    store = SQLiteStore(path)
    store.append("c", OPENING, after=0)
    with pytest.raises(midline.Conflict, match="has 2 messages, not 1"):
        store.append("c", [User("Late.")], after=1)
    with pytest.raises(midline.InvalidRequest):
        store.append("c", [User("Fine."), "not a message"], after=2)
    assert store.load("c") == list(OPENING)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 3", "version 3.*Upgrade"),
        ("PRAGMA application_id = 7", "another program's"),
        ("DELETE FROM messages WHERE position = 0", "missing"),
        ("UPDATE messages SET entry = '{'", "not JSON"),
    ],
)
def test_a_store_that_cannot_be_read_whole_says_why(path, statement, message):
    SQLiteStore(path).append("c", OPENING, after=0)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)
    with pytest.raises(midline.StoreError, match=message):
        SQLiteStore(path).load("c")


def test_a_file_that_is_no_database_is_left_alone(path):
    path.write_text("my notes " * 100)
    with pytest.raises(midline.StoreError, match="not a database"):
        SQLiteStore(path)
    assert path.read_text() == "my notes " * 100


def keep_appending(path, length, acknowledgements):
    store = SQLiteStore(path)
    for _ in range(10_000):
        length = store.append("c", [User(str(length)), User(f"{length + 1} " + "x" * 5000)], after=length)
        acknowledgements.send(length)


def test_a_writer_killed_at_any_moment_loses_no_acknowledged_append(path):
    moments, length = random.Random(0), 0
    for _ in range(100):
        receiver, sender = processes.Pipe(duplex=False)
        writer = processes.Process(target=keep_appending, args=(path, length, sender))
        writer.start()
        assert receiver.poll(60)
        acknowledged = receiver.recv()
        time.sleep(moments.uniform(0, 0.01))
        os.kill(writer.pid, signal.SIGKILL)
        writer.join()
        while receiver.poll():
            acknowledged = receiver.recv()
        numbers = [int(message.text.split()[0]) for message in SQLiteStore(path).load("c")]
        length = len(numbers)
        assert length in (acknowledged, acknowledged + 2)
        assert numbers == list(range(length))


def append_pairs(path, writer):
    store = SQLiteStore(path)
    for number in range(20):
        for _ in range(8 * 20):  # each conflict means that another writer's append went in
            try:
                store.append("c", [User(f"{writer} {number}")] * 2, after=len(store.load("c")))
                break
            except midline.Conflict:
                pass


def test_eight_processes_appending_at_once_lose_nothing(path):
    writers = [processes.Process(target=append_pairs, args=(path, writer)) for writer in range(8)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    texts = [message.text for message in SQLiteStore(path).load("c")]
    assert texts[::2] == texts[1::2]
    assert sorted(texts[::2]) == sorted(f"{writer} {number}" for writer in range(8) for number in range(20))


def modes(folder):
    return {file.name: file.stat().st_mode & 0o777 for file in folder.iterdir() if not file.is_symlink()}


@pytest.mark.parametrize("origin", ["touched", "linked", "deleted", "loosened"])
def test_the_file_is_private_however_it_came_to_be(path, origin):
    name = path
    if origin == "touched":
        path.touch()
        path.chmod(0o644)
    elif origin == "linked":
        (name := path.with_name("link")).symlink_to(path)
    store = SQLiteStore(name)
    if origin == "deleted":
        path.unlink()
        assert store.load("c") == []
    elif origin == "loosened":
        path.chmod(0o666)
    store.append("c", OPENING, after=0)
    assert modes(path.parent) == {path.name: 0o600}


def test_side_files_are_private_too(path):
    store = SQLiteStore(path)
    path.chmod(0o644)
    with closing(sqlite3.connect(path)) as other:
        other.execute("PRAGMA journal_mode = WAL")
        other.execute("SELECT * FROM messages").fetchall()
        store.append("c", OPENING, after=0)
        assert modes(path.parent) == {path.name + suffix: 0o600 for suffix in ("", "-wal", "-shm")}


def test_a_store_that_cannot_be_made_private_can_be_read_but_not_written(path, monkeypatch):
    SQLiteStore(path).append("c", OPENING, after=0)
    path.chmod(0o644)
    monkeypatch.setattr(os, "chmod", lambda *_: None)
    with pytest.raises(midline.StoreError, match="cannot be made private"):
        SQLiteStore(path).append("c", OPENING, after=2)
    assert SQLiteStore(path).load("c") == list(OPENING)


def test_another_programs_database_keeps_its_mode_even_in_the_place_of_a_store(path):
    store = SQLiteStore(path)
    path.unlink()
    with closing(sqlite3.connect(path)) as other:
        other.execute("CREATE TABLE messages (conversation, position, entry)")
    path.chmod(0o644)
    with pytest.raises(midline.StoreError, match="another program's"):
        store.append("c", OPENING, after=0)
    assert modes(path.parent) == {path.name: 0o644}


def test_a_fork_shares_a_start_and_then_goes_its_own_way(tmp_path):
    store, said = SQLiteStore(tmp_path / "store.db"), [midline.User(str(number)) for number in range(5)]
    store.append("main", said[:4], after=0)
    assert (store.fork("main", "branch", at=2), store.fork("main", "copy")) == (2, 4)
    store.append("branch", said[4:], after=2)
    store.delete("main")
    assert (store.load("branch"), store.load("copy")) == ([*said[:2], said[4]], said[:4])
    for name, at in ("copy", 1), ("other", 9):
        with pytest.raises(midline.Conflict):
            store.fork("branch", name, at=at)


def test_only_what_is_new_is_loaded(tmp_path):
    store, said = SQLiteStore(tmp_path / "store.db"), [midline.User(str(number)) for number in range(3)]
    store.append("main", said, after=0)
    assert [store.load("main", after=after) for after in (1, 3)] == [said[1:], []]
    with pytest.raises(midline.Conflict):
        store.load("main", after=4)
    with pytest.raises(midline.StoreError, match="whole number"):
        store.load("main", after=-1)
