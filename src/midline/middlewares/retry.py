from midline.errors import CallError, ConfigurationError
from midline.ir import Assistant, Request
from midline.middlewares.route import is_left_to_route
from midline.pipeline import CallNext, Middleware


class Retry(Middleware):
    """Tries again after rate limits, overload, broken connections and a model's own malformed calls.

    It never does so after a delivered delta.

    Args:
        attempts: How many in all, the first included.
        backoff: The first wait in seconds. It doubles up to `max_backoff`, less up to a quarter of jitter.
        max_wait: The provider's own hint is obeyed up to this many seconds. Beyond it, the error is raised.
    """

    needs_loop = False

    def __init__(
        self, attempts: int = 3, *, backoff: float = 0.5, max_backoff: float = 8, max_wait: float = 120
    ) -> None:
        if not isinstance(attempts, int) or attempts < 1:
            raise ConfigurationError("Retry needs at least 1 attempt.")
        if not all(isinstance(wait, int | float) and wait >= 0 for wait in (backoff, max_backoff, max_wait)):
            raise ConfigurationError("Retry's backoff, max_backoff and max_wait are seconds, 0 or more.")
        self._attempts, self._max_wait = attempts, max_wait
        self._backoff, self._max_backoff = backoff, max_backoff

    async def around(self, request: Request, call_next: CallNext) -> Assistant:
        delay, backoff = 0.0, self._backoff
        for _ in range(self._attempts - 1):
            try:
                return await call_next(request, delay=delay)
            except CallError as error:
                if is_left_to_route(request, error, call_next.wire):
                    raise
                hint = error.retry_after
                if not error.retryable or error.delivered or (hint or 0) > self._max_wait:
                    raise
            from random import SystemRandom

            jitter = SystemRandom().random() / 4  # leaves a seeded program's own sequence alone
            own_wait = min(backoff, self._max_backoff) * (1 - jitter)
            delay = own_wait if hint is None else hint + min(hint, 1) * jitter
            backoff *= 2
        return await call_next(request, delay=delay)
