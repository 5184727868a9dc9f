"""The pipeline: what callers hold."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from midline.adapters import Adapter
from midline.errors import ConfigurationError
from midline.ir import AnyEvent, Assistant, Event, Request
from midline.pipeline.call import PipelineCall, Plan
from midline.pipeline.drivers import Driver, by_hand, finish, on_loop
from midline.pipeline.hooks import in_order, layers_in_order
from midline.pipeline.middleware import AnyMiddleware
from midline.pipeline.notes import Strict, strict_codes
from midline.pipeline.streams import AsyncStream, Stream, Streaming
from midline.pipeline.wire import Wire
from midline.sensitive.frames import hides_locals
from midline.targets import Target
from midline.targets.providers import LITELLM
from midline.transports import Transport

if TYPE_CHECKING:
    import httpx2


class Options(TypedDict, total=False):
    """`Pipeline`'s keyword arguments."""

    strict: Strict
    adapters: Iterable[Adapter]
    client: httpx2.Client | httpx2.AsyncClient | None
    timeout: float | httpx2.Timeout | None
    router: Any
    transport: Transport | None


class Pipeline:
    """Ordered middlewares in front of a provider.

    It keeps nothing per conversation, so one pipeline can serve every thread and task.

    Args:
        middlewares: Functions from `Request` to `Request`, or objects with `Middleware`'s hooks.
        strict: Raise `StrictError` in place of every note of a loss, of those with these codes, or of
            those that a function picks.
        adapters: Wire formats of your own. One with a built-in's `api` replaces it.
        client: An httpx2 client to use in place of the shared pool. It stays yours to close.
        timeout: The longest wait for a connection or for the next bytes, in seconds.
        router: A LiteLLM `Router` for `litellm/...` targets.
        transport: Something else to carry every request.
    """

    def __init__(
        self,
        middlewares: Iterable[AnyMiddleware] = (),
        *,
        strict: Strict = False,
        adapters: Iterable[Adapter] = (),
        client: httpx2.Client | httpx2.AsyncClient | None = None,
        timeout: float | httpx2.Timeout | None = None,
        router: Any = None,
        transport: Transport | None = None,
    ) -> None:
        if not isinstance(middlewares, Iterable):
            raise ConfigurationError("Pipeline takes a list of middlewares: Pipeline([first, second]).")
        self.middlewares = tuple(middlewares)
        self._adapters = tuple(adapters)
        if not all(isinstance(adapter, Adapter) and hasattr(adapter, "api") for adapter in self._adapters):
            raise ConfigurationError("adapters must be instances of Adapter subclasses that set `api`.")
        if transport is not None and not hasattr(transport, "send"):
            raise ConfigurationError("transport must have a `send` method. One of httpx2's goes in client=.")
        self._strict = strict_codes(strict)
        self._client, self._timeout, self._router, self._transport = client, timeout, router, transport

        hooks = in_order(self.middlewares)
        self._plan = Plan(
            middlewares=self.middlewares,
            layers=layers_in_order(hooks),
            steps=[entry for entry in hooks if entry.is_a_step and not entry.runs_once],
            adapters=self._adapters,
            strict=self._strict,
            transport_for=self._transport_for,
        )
        self._needs_loop = any(entry.needs_loop for entry in hooks)
        self._driver: Driver = on_loop if self._needs_loop else by_hand
        if client is not None:
            self._http  # noqa: B018 (a wrong client is refused now, not at the first call)

    def replace(
        self, *, middlewares: Iterable[AnyMiddleware] | None = None, **changes: Unpack[Options]
    ) -> Pipeline:
        """A pipeline like this one, with some of the constructor's arguments changed."""
        current: dict[str, Any] = {name: getattr(self, f"_{name}") for name in Options.__annotations__}
        return Pipeline(self.middlewares if middlewares is None else middlewares, **{**current, **changes})

    @hides_locals
    def call(self, request: Request) -> Assistant:
        """Send the request and return the model's turn."""
        return finish(
            self._driver(lambda _: PipelineCall(self._plan, blocking=not self._needs_loop).run(request))
        )

    @hides_locals
    async def acall(self, request: Request) -> Assistant:
        """`call`, for asyncio or trio."""
        return await PipelineCall(self._plan, blocking=False).run(request)

    @overload
    def stream(self, request: Request, *, progress: Literal[False] = False) -> Stream[Event]: ...
    @overload
    def stream(self, request: Request, *, progress: bool) -> Stream[AnyEvent]: ...
    def stream(self, request: Request, *, progress: bool = False) -> Stream[Any]:
        """A context manager that iterates events. Its `reply` is the finished turn.

        Entering it waits for the first event, and raises any error that comes before that.

        With `progress`, it also tells each part's start and end, what the provider's tools do, and usage.
        """
        return Stream(Streaming(self._plan, request, not self._needs_loop, progress), self._driver)

    @overload
    def astream(self, request: Request, *, progress: Literal[False] = False) -> AsyncStream[Event]: ...
    @overload
    def astream(self, request: Request, *, progress: bool) -> AsyncStream[AnyEvent]: ...
    def astream(self, request: Request, *, progress: bool = False) -> AsyncStream[Any]:
        """`stream`, for asyncio or trio. Open it with `async with`."""
        return AsyncStream(Streaming(self._plan, request, False, progress))

    @hides_locals
    def render(self, request: Request) -> Wire:
        """What `call` would send. It needs no key and no network, and runs no `around` hook."""
        return finish(by_hand(lambda _: PipelineCall(self._plan, blocking=True).render(request))).wire

    @hides_locals
    async def arender(self, request: Request) -> Wire:
        """`render`, for asyncio or trio."""
        return (await PipelineCall(self._plan, blocking=False).render(request)).wire

    @hides_locals
    def count(self, request: Request) -> int:
        """The provider's own count of the tokens in what `render` gives. No `around` hook runs."""
        return finish(by_hand(lambda _: PipelineCall(self._plan, blocking=True).count(request)))

    @hides_locals
    async def acount(self, request: Request) -> int:
        """`count`, for asyncio or trio."""
        return await PipelineCall(self._plan, blocking=False).count(request)

    def _transport_for(self, target: Target) -> Transport:
        return self._transport or (self._litellm if target.api == LITELLM else self._http)

    @cached_property
    def _http(self) -> Transport:
        from midline.transports.http import HttpTransport

        return HttpTransport(self._client, self._timeout)

    @cached_property
    def _litellm(self) -> Transport:
        from midline.transports.litellm import LiteLLMTransport

        return LiteLLMTransport(self._router, self._timeout)

    def __repr__(self) -> str:
        return f"Pipeline([{', '.join(hooks.name for hooks in in_order(self.middlewares))}])"


def innards_of(pipeline: Pipeline) -> tuple[Plan, bool, Transport]:
    """Its plan, whether a blocking call needs an event loop, and what carries its HTTP requests."""
    return pipeline._plan, pipeline._needs_loop, pipeline._transport or pipeline._http
