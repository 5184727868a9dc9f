"""A conformance test for stores, both the built-in ones and your own."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from midline.archive import Kept, Spent
from midline.errors import Conflict, MidlineError
from midline.ir import Assistant, Envelope, Image, Message, ToolCall, ToolResult, User
from midline.pipeline.drivers import wait_for

__tracebackhide__ = True  # pytest then shows a failure in the caller's test

_ODD = "NUL \0, 'quotes', \\, %s, ? and \N{SLIGHTLY SMILING FACE}"
_HISTORY: list[Message] = [
    User([_ODD, "half a pair: \ud83d", Image(bytes(range(256)), "image/png")]),
    Assistant([ToolCall("a", "read", '{"b": 1,  "a": 2}')], state=Envelope("a:b:c", "", "", True, _ODD)),
    ToolResult("a", "x" * 2**21),
]
_WRITERS = 8
_MOMENT = 0.5


def assert_store_conforms(store: Any) -> None:
    """Check a `Store`, a `SideStore` or a `CounterStore`, with whichever optional methods it has.

    It leaves a few conversations and entries behind, under random names.
    """
    checks = [check for method, check in _CHECKS if hasattr(store, method)]
    if not checks:
        raise AssertionError(f"{type(store).__name__} has neither append nor keep nor counted.")
    for check in checks:
        check(store, f"{_ODD} {os.urandom(8).hex()}")


def _expect(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(f"The store breaks a rule: {rule}.")


def _refuses(kind: type[Exception], action: Callable[[], object]) -> bool:
    try:
        action()
    except kind:
        return True
    return False


def _appending(store: Any, name: str) -> None:
    _expect(store.load(name) == [], "a conversation that was never written is empty")
    _expect(store.append(name, _HISTORY[:1], after=0) == 1, "append returns the new length")
    store.append(name, _HISTORY[1:], after=1)
    for after in 0, 2, 4:
        is_refused = _refuses(Conflict, partial(store.append, name, _HISTORY, after=after))
        _expect(is_refused, "an append after another length than the conversation's is a Conflict")
    _expect(
        _refuses(MidlineError, lambda: store.append(name, [User("a"), "b"], after=3)), "only messages go in"
    )
    _expect(store.load(name) == _HISTORY, "messages come back whole, and a failed append adds none")
    _expect(store.load(name[:-1]) == store.load(name.upper()) == [], "names are compared exactly")


def _racing(store: Any, name: str) -> None:
    def loses(writer: int) -> bool:
        return _refuses(Conflict, lambda: store.append(name, [User(str(writer))] * 3, after=0))

    with ThreadPoolExecutor(_WRITERS) as threads:
        winners = [writer for writer, lost in enumerate(threads.map(loses, range(_WRITERS))) if not lost]
    _expect(len(winners) == 1, "of several writers at one position, just one succeeds")
    _expect(store.load(name) == [User(str(winners[0]))] * 3, "writers' messages do not mix")


def _forking(store: Any, name: str) -> None:
    store.append(name, _HISTORY, after=0)
    _expect(store.fork(name, name + "2", at=2) == 2, "fork returns the new conversation's length")
    store.append(name + "2", [User("Other.")], after=2)
    _expect(store.load(name + "2", after=1) == [_HISTORY[1], User("Other.")], "load leaves out what is known")
    _expect(store.load(name) == _HISTORY, "a fork leaves its source alone")
    _expect(
        _refuses(Conflict, lambda: store.fork(name, name + "2")), "a fork onto a conversation is a Conflict"
    )


def _deleting(store: Any, name: str) -> None:
    store.append(name, _HISTORY[:1], after=0)
    _expect(name in store.conversations(), "conversations lists each name as it was given")
    store.delete(name)
    _expect(store.load(name) == [] and name not in store.conversations(), "a deleted conversation is gone")


def _awaiting(store: Any, name: str) -> None:
    wait_for(store.aappend(name, _HISTORY, after=0))
    _expect(wait_for(store.aload(name)) == store.load(name) == _HISTORY, "the async methods do as the others")


def _keeping(store: Any, _: str) -> None:
    first, second, *many = (b"\0" + os.urandom(19) for _ in range(1200))
    value = bytes(range(256)) * 2**13
    store.keep({first: value, second: b"2"}, owner=b"a", seconds=60)
    store.keep({first: b"again"}, owner=b"a", seconds=60)
    wait_for(store.akeep({second: b"other"}, owner=b"b", seconds=60))
    store.keep({second: b"2"}, owner=b"a", seconds=60)
    found = store.recall([*many, first, second], seconds=60)
    _expect(found.keys() == {first, second}, "recall gives the entries that exist, among any number of keys")
    _expect(found[first] == Kept(value, False), "an entry keeps its first value")
    _expect(found[second] == Kept(b"2", True), "an entry that a second owner has written to stays shared")
    _expect(
        wait_for(store.arecall([first, second], seconds=60)) == found, "the async methods do as the others"
    )


def _expiring(store: Any, _: str) -> None:
    brief, used = os.urandom(20), os.urandom(20)
    store.keep({brief: b"1"}, owner=b"a", seconds=_MOMENT)
    store.keep({used: b"1"}, owner=b"a", seconds=20)
    _expect(used in store.recall([used], seconds=3600), "an entry lasts as long as it was asked to")
    time.sleep(_MOMENT * 1.2)
    _expect(store.recall([brief, used], seconds=60).keys() == {used}, "an entry expires")
    store.keep({brief: b"2"}, owner=b"b", seconds=60)
    _expect(store.recall([brief], seconds=60) == {brief: Kept(b"2", False)}, "an expired key is free again")


def _counting(store: Any, _: str) -> None:
    key, other, expires = os.urandom(32), os.urandom(32), time.time() + 60

    def takes(key: bytes, below: Spent) -> bool:
        return bool(store.count(key, Spent(requests=1), expires=expires, below=below))

    _expect(store.counted(key) == Spent(), "a new counter is at nothing")
    _expect(not takes(key, Spent(0, 1)) and not takes(key, Spent(1, 0)), "a limit of nothing admits nothing")
    with ThreadPoolExecutor(_WRITERS) as threads:
        taken = sum(threads.map(lambda _: takes(key, Spent(10, 1)), range(4 * _WRITERS)))
    _expect(taken == 10, "writers at once fill a counter to its limit, and no further")
    for each in key, other:
        store.count(each, Spent(dollars=1.5), expires=expires)
    _expect(store.counted(key) == Spent(10, 1.5), "only a refused amount is not added")
    _expect(not takes(other, Spent(10, 1.5)) and takes(other, Spent(10, 2)), "dollars have a limit too")


_CHECKS: list[tuple[str, Callable[[Any, str], None]]] = [
    ("append", _appending),
    ("append", _racing),
    ("fork", _forking),
    ("delete", _deleting),
    ("aappend", _awaiting),
    ("keep", _keeping),
    ("keep", _expiring),
    ("counted", _counting),
]
