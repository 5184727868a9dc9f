"""A PostgreSQL connection whose transactions have a deadline.

The server ends a wait for a lock itself. But a frozen server cannot, and its kernel still acknowledges each
packet, so no setting of libpq's helps. The client then has to hang up.
"""

from math import inf
from time import monotonic
from typing import Any, TypeVar

from psycopg import Connection, OperationalError
from psycopg.abc import PQGen

T = TypeVar("T")

_SHARE_FOR_LOCKS = 0.9
"""How much of the time left the server may wait for a lock, so that its error comes before the hang-up."""


class TimedConnection(Connection[Any]):
    """A connection that closes itself if the server is silent after the transaction's deadline."""

    _deadline = inf

    def begin(self, deadline: float) -> None:
        """Start a transaction. The setting ends with it, since behind PgBouncer the session is shared."""
        self._deadline = deadline
        milliseconds = max(1, int((deadline - monotonic()) * _SHARE_FOR_LOCKS * 1000))
        self.execute(b"BEGIN; SET LOCAL lock_timeout = %d" % milliseconds)

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        """psycopg does all its waiting here, for a query, a commit or a rollback."""
        try:
            return super().wait(self._until_deadline(gen), *arguments, **options)
        except _Silence:
            self.close()
            raise OperationalError("the server did not answer in time") from None

    def _until_deadline(self, steps: PQGen[T]) -> PQGen[T]:
        """Pass on psycopg's steps. It resumes them ten times a second, even if the socket is not ready."""
        try:
            wanted = next(steps)
            while (ready := (yield wanted)) or monotonic() < self._deadline:
                wanted = steps.send(ready)
        except StopIteration as finished:
            result: T = finished.value
            return result
        raise _Silence


class _Silence(Exception):
    pass
