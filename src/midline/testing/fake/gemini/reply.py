"""A Gemini response and its chunks."""

from collections.abc import Iterator

from ..answer import Answer, data_event, pieces
from ..request import Json, without
from .prompt import subject_of


def write(answer: Answer) -> Json:
    candidate = {"content": {"role": "model", "parts": _parts(answer)}, "finishReason": "STOP", "index": 0}
    return {
        "candidates": [candidate],
        "usageMetadata": _usage(answer),
        "modelVersion": answer.request.model.name,
        "responseId": answer.seed,
    }


def _signs_first_part(answer: Answer) -> bool:
    return answer.request.model.before("gemini", (3, 0))


def _parts(answer: Answer) -> list[Json]:
    say, older = answer.say, _signs_first_part(answer)
    calls: list[Json] = [
        {"functionCall": {"name": call.name, "args": call.parsed, **({} if older else {"id": call_id})}}
        for call_id, call in answer.calls("", 12)
    ]
    parts: list[Json] = [{"text": say.text}, *calls] if say.text or not calls else calls
    reasoned = say.reasoning is not None and answer.request.model.can_reason
    # From Gemini 3 an unsigned call cannot be sent back, so calls are signed even without reasoning.
    if reasoned or (calls and not older):
        signed = calls[0] if calls and not older else parts[0]
        signed["thoughtSignature"] = answer.prompt.notary.sign(subject_of(signed))
    return [{"text": say.reasoning, "thought": True}, *parts] if reasoned and say.reasoning else parts


def _usage(answer: Answer) -> Json:
    counts = {
        "promptTokenCount": answer.bill.total,
        "cachedContentTokenCount": answer.bill.read,
        "candidatesTokenCount": answer.output_tokens - answer.reasoning_tokens,
        "thoughtsTokenCount": answer.reasoning_tokens,
        "totalTokenCount": answer.bill.total + answer.output_tokens,
    }
    return {name: count for name, count in counts.items() if count}


def stream(answer: Answer, whole: Json) -> Iterator[bytes]:
    candidate, total = whole["candidates"][0], answer.bill.total
    *early, last = (piece for part in candidate["content"]["parts"] for piece in _split(answer, part))
    usage = {"promptTokenCount": total, "totalTokenCount": total}
    for part in early:
        unfinished = {"content": {"role": "model", "parts": [part]}, "index": 0}
        yield data_event(whole | {"candidates": [unfinished], "usageMetadata": usage}, b"\r\n\r\n")
    finished = candidate | {"content": {"role": "model", "parts": [last]}}
    yield data_event(whole | {"candidates": [finished]}, b"\r\n\r\n")


def _split(answer: Answer, part: Json) -> list[Json]:
    if not part.get("text"):
        return [part]
    split = [without(part, "thoughtSignature") | {"text": piece} for piece in pieces(part["text"])]
    if "thoughtSignature" not in part:
        return split
    return [part | split[0], *split[1:]] if _signs_first_part(answer) else [*split, part | {"text": ""}]
