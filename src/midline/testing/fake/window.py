"""How long a prompt may be, and what is refused because it is not simulated."""

from .models import Model
from .request import Refusal, Request

_OVERFLOWS = {
    "anthropic": "prompt is too long: {tokens} tokens > {limit} maximum",
    # It gives no numbers.
    "responses": "Your input exceeds the context window of this model.",
    "chat": "This model's maximum context length is {limit} tokens. Your messages resulted in {tokens}.",
    "gemini": "The input token count ({tokens}) exceeds the maximum number of tokens allowed ({limit}).",
}
_NOT_MODELLED = (
    "previous_response_id",
    "conversation",
    "background",
    "cachedContent",
    "thread",
    "resumption",
)


def window_of(model: Model) -> int | None:
    if model.family == "claude":
        return 1_000_000 if model.version >= (4, 6) else 200_000
    if model.since("gpt", (5, 0)):
        return 922_000 if model.version >= (5, 4) else 272_000
    return 1_048_576 if model.family == "gemini" else None


def check_fits(request: Request, tokens: int, window: int | None) -> None:
    if (limit := window or window_of(request.model)) and tokens > limit:
        raise Refusal(
            _OVERFLOWS[request.api].format(tokens=tokens, limit=limit), code="context_length_exceeded"
        )


def not_modelled(what: str) -> Refusal:
    return Refusal(f"The fake provider does not model {what}, so its answer would mislead you.")


def check_is_modelled(request: Request) -> None:
    for field in _NOT_MODELLED:
        if request.option(field):
            raise not_modelled(f"`{field}`")
    if request.option("truncation") == "auto":
        raise not_modelled("truncation")
    if (request.option("n") or request.option("generationConfig", "candidateCount") or 1) != 1:
        raise not_modelled("several answers")
