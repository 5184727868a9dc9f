"""The conformance test, on both stores and on broken ones. And what is particular to PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import time_machine

import midline
from midline import Kept, PostgresStore, Spent, SQLiteStore, StoreError, User
from midline.testing import MemoryStore, assert_store_conforms

from postgres import free_port, needs_pgbouncer, needs_postgres, pooled, running
from support import SAMPLES


@pytest.fixture(scope="module")
def server():
    with running() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=needs_postgres)])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield SQLiteStore(tmp_path / "store.db")
    else:
        with PostgresStore(request.getfixturevalue("server").url) as store:
            yield store


def test_the_store_in_memory_conforms():
    assert_store_conforms(MemoryStore())


def test_it_conforms(store):
    assert_store_conforms(store)


def test_a_load_gives_the_same_objects_as_far_as_the_conversation_is_the_same(store, request, tmp_path):
    is_file = type(store) is SQLiteStore
    other = (
        SQLiteStore(tmp_path / "store.db")
        if is_file
        else PostgresStore(request.getfixturevalue("server").url)
    )
    other.append("recent", [User("a"), User("b")], after=0)
    first = store.load("recent")
    a, b = first
    first.clear()

    other.append("recent", [User("c")], after=2)
    longer = store.load("recent")
    assert longer == [a, b, User("c")]
    assert [*map(id, longer[:2])] == [id(a), id(b)]
    assert store.load("recent", after=2) == [User("c")]

    other.fork("recent", "recent fork", at=1)
    other.append("recent fork", [User("x")], after=1)
    assert store.load("recent fork") == [a, User("x")]
    assert store.load("recent")[1] is b

    other.delete("recent")
    other.append("recent", [User("z"), User("b")], after=0)
    rewritten = store.load("recent")
    assert rewritten == [User("z"), b]
    assert rewritten[1] is not b
    other.delete("recent")
    assert store.load("recent") == []


@pytest.mark.anyio
async def test_each_method_has_an_async_twin(store, anyio_backend):
    name, other = anyio_backend, f"{anyio_backend} 2"
    assert await store.aappend(name, [User("a"), User("b")], after=0) == 2
    assert await store.afork(name, other, at=1) == 1
    await store.adelete(name)
    assert {name, other} & set(await store.aconversations()) == {other}
    assert await store.aload(other) == [User("a")]


def test_an_entry_that_is_used_lives_on_and_another_is_deleted(store):
    now = time.time()
    store.keep({b"used": b"1", b"idle": b"2"}, owner=b"a", seconds=1000)
    with time_machine.travel(now + 800):
        store.recall([b"used"], seconds=1000)
    with time_machine.travel(now + 1600):
        store.keep({b"new": b"3"}, owner=b"a", seconds=1000)
    assert store.recall([b"used", b"idle"], seconds=1000).keys() == {b"used"}


class Careless(SQLiteStore):
    def append(self, conversation, messages, *, after):
        return super().append(conversation, messages, after=len(self.load(conversation)))


class NeverShared(SQLiteStore):
    def recall(self, keys, *, seconds):
        return {key: Kept(kept.value, False) for key, kept in super().recall(keys, seconds=seconds).items()}


@pytest.mark.parametrize(("kind", "rule"), [(Careless, "is a Conflict"), (NeverShared, "stays shared")])
def test_the_conformance_test_names_the_rule_that_a_store_breaks(kind, rule, tmp_path):
    with pytest.raises(AssertionError, match=rule):
        assert_store_conforms(kind(tmp_path / "store.db"))


@needs_postgres
def test_a_store_outlives_a_crash_of_its_server(server):
    with PostgresStore(server.url, timeout=2) as store:
        store.append("crash", [User("Hi")], after=0)
        with ThreadPoolExecutor(10) as threads:  # so that the pool has many connections to lose
            list(threads.map(store.load, ["crash"] * 200))
        server.crash()
        server.start()
        assert store.load("crash") == [User("Hi")]
        server.crash()
        with pytest.raises(StoreError):
            store.load("crash")
        server.start()
        time.sleep(2)
        assert store.load("crash") == [User("Hi")]


@needs_postgres
def test_tables_of_version_1_open_and_later_ones_are_refused(server):
    import psycopg

    url = server.url.removesuffix("postgres") + "sample"
    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE sample")
    with psycopg.connect(url, autocommit=True) as connection, PostgresStore(url) as store:
        connection.execute((SAMPLES / "postgres-1.sql").read_text())
        assert store.load("first") == [User("Hi")]
        assert store.recall([b"key"], seconds=1) == {b"key": Kept(b"value", False)}
        connection.execute((SAMPLES / "postgres-counters-1.sql").read_text())
        assert store.counted(b"key") == Spent(2, 0.5)
        connection.execute("UPDATE midline_counters_version SET version = 2")
        with PostgresStore(url) as other, pytest.raises(StoreError, match="counters are version 2"):
            other.counted(b"key")
        connection.execute("UPDATE midline_version SET version = 2")
    with pytest.raises(StoreError, match="version 2"):
        PostgresStore(url).load("first")


@pytest.mark.parametrize(
    "url", ["postgresql://me:canary@127.0.0.1:{}/db", "postgresql:/me:canary@[", "canary"]
)
def test_an_error_does_not_quote_the_password(url):
    pytest.importorskip("psycopg")
    with pytest.raises(midline.MidlineError) as caught:
        PostgresStore(url.format(free_port())).load("a")
    assert "canary" not in str(caught.getrepr(showlocals=True, tbfilter=lambda info: info.traceback[1:]))


@needs_postgres
@needs_pgbouncer
def test_two_stores_work_through_one_session_of_pgbouncer(server):
    with pooled(server) as url, PostgresStore(url) as one, PostgresStore(url) as other:
        for number, store in enumerate([one, other] * 10):
            key = f"pooled {number}".encode()
            store.keep({key: b"value"}, owner=b"owner", seconds=60)
            assert store.recall([key], seconds=60)[key].value == b"value"
            store.append("pooled", [User("Hi")], after=number)
        assert len(other.load("pooled")) == 20
