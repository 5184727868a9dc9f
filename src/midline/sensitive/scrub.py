"""The one scrubber behind every diagnostic path: errors, snapshots, the journal, spans and the CLI."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from midline import jsonio
from midline.sensitive.kinds import (
    CREDENTIALS,
    GUESSABLE,
    Detector,
    Shape,
    find,
    literals,
    may_hold_token,
    replace,
)

if TYPE_CHECKING:
    import logging

HIDDEN = "[hidden]"
DIGEST = r"\[hidden:[0-9a-f]{12}:(\d+)\]"
"""The pattern of what stands for a blob. Its group is the blob's length."""

STRUCTURAL_KEYS = frozenset(
    {"type", "role", "model", "name", "id", "call_id", "tool_call_id", "tool_use_id"}
    | {"ttl", "mode", "clear_at", "effort", "phase", "status"}
)
"""Keys of a request body whose values are never content."""
_FREE_FORM_KEYS = ("input", "args", "arguments", "response", "metadata")
_STATE_KEYS = r"(?:thought_?)?signature|encrypted_\w{1,20}|continuation_?token"
_CREDENTIAL_KEYS = (
    r"authorization(?:_token)?|(?:api|secret|access|private|subscription)[_-]?key|secret|password|passwd"
    r"|(?:access|auth|refresh|session|security|id|api|bearer)[_-]?token|cookie|credentials"
)
_STATE_IN_DATA = ("redacted_thinking", "reasoning.encrypted")


def _labelled(keys: str) -> Shape:
    """A value after its key, as a dict's repr, a header line, a query or broken JSON has it."""
    quoted = r"""\\*["'](?:\s?[:=]\s?|, (?=b))b?\\*["']|=b?["']"""
    return Shape(
        rf"(?i)(?:{keys})(?:(?P<quoted>{quoted})|: (?=\S{{12}}|(?:Bearer|Basic) )|=(?=[\w%+/-]{{8}}))"
        r"""(?!\[hidden)(?P<value>(?(quoted)[^"'\\\n]++|(?:(?:Bearer|Basic) )?+[^\s"'&,;\\]++))"""
    )


_BY_LABEL: list[tuple[str, Detector]] = [
    ("state", _labelled(_STATE_KEYS)),
    ("credential", _labelled(_CREDENTIAL_KEYS)),
    ("credential", GUESSABLE["url_password"]),
    ("state", Shape(r"""['"]data\\*['"]: ?\\*['"](?P<value>[\w+/=-]++)""", *_STATE_IN_DATA)),
    ("state", Shape(r"__thought__(?P<value>[\w+/=-]+)", "__thought__")),  # LiteLLM's Gemini call ids
]
_BY_SHAPE: list[tuple[str, Detector]] = [
    *(("credential", detect) for detect in CREDENTIALS.values()),
    (
        "state",
        Shape(
            r"(?a)(?<![\w+/-])(?:gAAAAA[\w-]{20,}+|[\w+/-]{100,}+)=*",
            # Base64 mixes cases and digits, which long paths, rules and identifiers seldom do.
            check=lambda run: run.startswith("gAAAAA") or len(re.findall(r"[A-Z]\d|\d[A-Z]", run[:200])) > 3,
        ),
    ),
]


def digest(blob: str) -> str:
    """A stand-in that tells whether two blobs were the same, and nothing more than their length."""
    if re.fullmatch(DIGEST, blob):
        return blob
    return f"[hidden:{sha256(jsonio.utf8(blob)).hexdigest()[:12]}:{len(blob)}]"


def spellings(text: str) -> tuple[str, ...]:
    """`text` as it is, and as JSON and `repr` would quote it."""
    return text, json.dumps(text)[1:-1], repr(text)[1:-1]


@lru_cache(maxsize=1024)
def _kind_of_key(key: str) -> str | None:
    if re.fullmatch(_STATE_KEYS, key, re.IGNORECASE):
        return "state"
    return (
        "credential" if re.search(rf"(?:{_CREDENTIAL_KEYS})\Z|^token\Z", key[-40:], re.IGNORECASE) else None
    )


def _hide(kind: str, text: str) -> str:
    # A credential may be a guessable password, so it gets no digest.
    return digest(text) if kind == "state" else HIDDEN


class Scrubber:
    """Hides opaque state and credentials, by key and by shape, and also the given `secrets`.

    Call it on text or JSON-like data; what is clean comes back as the same object.
    It is also a `logging` filter: `handler.addFilter(midline.scrub)`.
    """

    __slots__ = ("_always",)

    def __init__(self, *secrets: str) -> None:
        known = literals(form for text in secrets for form in spellings(text))
        self._always = [("credential", known), *_BY_LABEL]

    def __call__(self, data: Any) -> Any:
        return self._walk(data, 0)

    def filter(self, record: logging.LogRecord) -> bool:
        import logging

        standard = vars(logging.makeLogRecord({}))
        vars(record).update(self({key: value for key, value in vars(record).items() if key not in standard}))
        try:
            message = record.getMessage()
        except (TypeError, ValueError, KeyError):  # logging would print the raw arguments to stderr
            message = f"{record.msg} {record.args}"
        if (clean := self(message)) is not message:
            record.msg, record.args = clean, None
        if record.exc_info:
            trace = logging.Formatter().formatException(record.exc_info)
            if (clean := self(trace)) is not trace:
                record.exc_info, record.exc_text = None, clean
        record.stack_info = self(record.stack_info)
        return True

    def _walk(self, data: Any, depth: int) -> Any:
        if depth > jsonio.MAX_DEPTH:
            return HIDDEN
        if isinstance(data, str):
            return self._string(data, depth)
        if isinstance(data, bytes):
            text = data.decode(errors="replace")
            clean = self._string(text, depth)
            return data if clean is text else clean.encode()
        if isinstance(data, Mapping):
            entries = list(data.items())
            state_in_data = data.get("type") in _STATE_IN_DATA
            cleaned = [
                (self._walk(key, depth), self._entry(key, value, state_in_data, depth))
                for key, value in entries
            ]
            same = all(a is c and b is d for (a, b), (c, d) in zip(entries, cleaned, strict=True))
            return data if same else dict(cleaned)
        if isinstance(data, list | tuple):
            items = [self._walk(item, depth + 1) for item in data]
            if all(old is new for old, new in zip(data, items, strict=True)):
                return data
            return items if isinstance(data, list) else tuple(items)
        return data

    def _entry(self, key: object, value: Any, state_in_data: bool, depth: int) -> Any:
        if value and isinstance(key, str) and isinstance(value, str | bytes) and value != HIDDEN:
            kind = "state" if state_in_data and key == "data" else _kind_of_key(key)
            if kind:
                return _hide(kind, value if isinstance(value, str) else value.hex())
        return self._walk(value, depth + 1)

    def _string(self, text: str, depth: int) -> str:
        if text.lstrip().startswith(("{", "[")):
            try:
                held = jsonio.parse(text)
            except ValueError:
                pass
            else:
                clean = self._walk(held, depth + 1)
                return text if clean is held else json.dumps(clean, ensure_ascii=False)
        detectors = self._always + _BY_SHAPE if may_hold_token(text) else self._always
        return replace(text, find(text, detectors, rank=("state", "credential").index), _hide)


scrub = Scrubber()


def without_content(data: Any, key: str | None = None) -> Any:
    """A request body with its structure intact and everything that was said in it as digests."""
    if isinstance(data, dict):
        if key in _FREE_FORM_KEYS:
            return {"hidden": digest(jsonio.dump(data).decode())}
        return {name: without_content(value, name) for name, value in data.items()}
    if isinstance(data, list):
        return [without_content(item) for item in data]
    return digest(data) if isinstance(data, str) and data and key not in STRUCTURAL_KEYS else data


def printable(text: str) -> str:
    """Spell out control characters and direction overrides, so that text cannot drive a terminal."""
    return re.sub(
        r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
        lambda match: f"\\u{ord(match[0]):04x}",
        text,
    )
