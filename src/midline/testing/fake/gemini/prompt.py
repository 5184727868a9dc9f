"""A Gemini request as blocks: system instruction, tools, contents."""

from base64 import b64encode

from ..prompt import Prompt
from ..request import Json, Request, dig, forbid, without
from ..signatures import Verdict
from .contents import camel_cased, contents_of, listed, turns_of

CORRUPTED = "Corrupted thought signature."

_PLACEHOLDERS = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")


def _standard_base64(text: str) -> str:
    """Bytes fields come in either base64 alphabet, padded or not."""
    return text.replace("-", "+").replace("_", "/") + "=" * (-len(text) % 4)


_UNCHECKED = {
    spelling
    for text in _PLACEHOLDERS
    for spelling in (_standard_base64(text), b64encode(text.encode()).decode())
}


def subject_of(part: Json) -> str:
    """What ties a signature to its part. Text does not, since streams split it."""
    return dig(part, "functionCall", "name") or ""


def verify(prompt: Prompt, signature: str, subject: str) -> Verdict | None:
    """None for a placeholder, which holds no reasoning to keep or lose."""
    signature = _standard_base64(signature)
    if signature in _UNCHECKED:
        return None
    verdict = prompt.notary.check(signature, subject)
    forbid(verdict == "invalid", CORRUPTED)
    return verdict


def read(request: Request) -> Prompt:
    body = camel_cased(request.body)
    contents = contents_of(body)
    prompt = Prompt(request, turns_of(contents))
    prompt.add("system", {}, listed(dig(body, "systemInstruction", "parts")))
    prompt.add_tools(listed(body.get("tools")))
    for index, (role, parts) in enumerate(contents):
        # A signature covers what came before its reply, wherever in the reply it sits.
        for part in parts:
            signature = part.get("thoughtSignature", "")
            verdict = verify(prompt, signature, subject_of(part)) if signature else None
            if verdict and prompt.admit(verdict, index):
                prompt.add(role, {"thoughtSignature": _standard_base64(signature)}, signed=False)
        for part in parts:
            if not part.get("thought") and part.get("text") != "":
                prompt.add(role, without(part, "thoughtSignature"))
    return prompt
