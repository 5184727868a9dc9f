from midline.errors import BadRequest, CallError, ConfigurationError, ContextOverflow, GenerationFailed
from midline.ir import Assistant, Request
from midline.middlewares.route import Route, is_left_to_route, retargeted
from midline.pipeline import CallNext, Middleware, Wire
from midline.targets import Target


class Fallback(Middleware):
    """When a target fails, tries the next, rendering the caller's request afresh for it.

    Args:
        on: The errors to move on from. By default, all but a refusal of the request or of its content,
            which another model would only hide.
    """

    after = (Route,)
    needs_loop = False

    def __init__(self, *targets: str | Target, on: tuple[type[CallError], ...] | None = None) -> None:
        if not targets or not all(isinstance(target, str | Target) for target in targets):
            raise ConfigurationError("Fallback takes one or more targets: Fallback('openai/gpt-5.6', ...).")
        self._targets = [Target(target) if isinstance(target, str) else target for target in targets]
        kinds = on if isinstance(on, tuple) else () if on is None else (on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
            raise ConfigurationError(
                "Fallback's on must be a tuple of error classes, such as (RateLimited,)."
            )
        self._on = on

    async def around(self, request: Request, call_next: CallNext) -> Assistant:
        attempt = request
        failures: list[str] = []
        failed: list[Target] = []
        for target in [*(target for target in self._targets if target != request.target), None]:
            try:
                reply = await call_next(attempt)
                return _told_as_it_was(reply, attempt, call_next.wire, failed)
            except CallError as error:
                if is_left_to_route(attempt, error, call_next.wire):
                    raise
                if target is None or error.delivered or not self._moves_on(error):
                    for failure in failures:
                        error.add_note(f"Earlier, {failure}.")
                    raise
                failed.append(call_next.wire.request.target if call_next.wire else attempt.target)
                failures.append(f"{failed[-1].name} failed with {type(error).__name__}")
            why = f"{target.name} is used: {'; '.join(failures)}."
            attempt = retargeted(request.with_note("target.fallback", why), target)
        raise AssertionError("unreachable")

    def _moves_on(self, error: CallError) -> bool:
        if self._on is not None:
            return isinstance(error, self._on)
        if error.retryable or isinstance(error, ContextOverflow):
            return True
        return not isinstance(error, BadRequest | GenerationFailed)


def _told_as_it_was(reply: Assistant, asked: Request, wire: Wire | None, failed: list[Target]) -> Assistant:
    """The reply, with the note put right if a later middleware has gone back to a target that had failed."""
    if wire is None or (used := wire.request.target) not in failed or used == asked.target:
        return reply
    names = [step.name for step in wire.steps if step.before.target != step.after.target == used]
    why = (
        f"{asked.target.name} was not used, since {names[-1] if names else 'a middleware'} chose {used.name} "
        "again. To choose before Fallback does, use Route or the call stage."
    )
    others = [note for note in reply.notes if note.code != "target.fallback"]
    return reply.replace(notes=others).with_note("target.overridden", why)
