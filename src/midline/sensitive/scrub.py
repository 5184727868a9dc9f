"""The one scrubber behind every diagnostic path: errors, snapshots, the journal, spans and the CLI.

The short quotations that diagnostics show are made here too. Scrub a text before you quote from it, since a
secret that is cut is not recognised.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from midline.basics import jsonio
from midline.sensitive.credentials import find_credentials
from midline.sensitive.credentials.labels import VAGUE, label_of
from midline.sensitive.escapes import search
from midline.sensitive.findings import Finder, Finding, Literals, ShortShape, joined, of_kind, replaced
from midline.sensitive.placeholders import PLACEHOLDER
from midline.sensitive.secret import Secret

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
_STATE_IN_DATA = ("redacted_thinking", "reasoning.encrypted")
_QUOTED_VALUE = r"""\\{0,16}["'](?:\s?[:=]\s?|, (?=b))b?\\{0,16}["']|=b?["']"""

Secrets = frozenset[Secret]


def _is_blob(run: str) -> bool:
    # Base64 mixes cases and digits, which long paths, rules and identifiers seldom do.
    return run.startswith("gAAAAA") or len(re.findall(r"[A-Z]\d|\d[A-Z]", run[:200])) > 3


_STATE_BY_LABEL = ShortShape(  # as a dict's repr, a header line, a query or broken JSON has it
    rf"(?i)(?:{_STATE_KEYS})(?:(?P<quoted>{_QUOTED_VALUE})|: (?=\S{{12}})|=(?=[\w%+/-]{{8}}))"
    r"""(?!\[hidden)(?P<value>(?(quoted)[^"'\\\n]++|[^\s"'&,;\\]++))"""
)
_STATE_BY_TYPE = ShortShape(r"""['"]data\\*['"]: ?\\*['"](?P<value>[\w+/=-]++)""")
_STATE_IN_CALL_ID = ShortShape(r"__thought__(?P<value>[\w+/=-]+)")  # LiteLLM's, for Gemini
_STATE_BY_SHAPE = ShortShape(r"(?a)(?<![\w+/-])(?:gAAAAA[\w-]{20,}+|[\w+/-]{100,}+)=*", _is_blob)
_HEADER_PAIR = of_kind(  # how HTTP libraries log headers
    "credential",
    ShortShape(r"""(?i)(?:authorization|key|token|cookie)['"], b['"](?!\[hidden)(?P<value>[^'"\n]++)"""),
)


def _state(text: str) -> Iterator[Finding]:
    shapes = [_STATE_BY_LABEL, _STATE_IN_CALL_ID, _STATE_BY_SHAPE]
    if any(name in text for name in _STATE_IN_DATA):
        shapes.append(_STATE_BY_TYPE)
    return (Finding(start, end, "state") for shape in shapes for start, end in shape(text))


def is_ciphertext(holder: Mapping[str, Any], key: str) -> bool:
    """Whether a field of a provider's object is opaque state, by its name or its shape."""
    value = holder[key]
    if not value or not isinstance(value, str):
        return False
    in_data = key == "data" and holder.get("type") in _STATE_IN_DATA
    return in_data or value.startswith("gAAAAA") or _kind_of_key(key) == "state"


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
    label = label_of(key[-80:])
    return "credential" if (label and label.strength > VAGUE) or key.lower().endswith("cookie") else None


def _hide(kind: str, text: str) -> str:
    # A credential may be a guessable password, so it gets no digest.
    return digest(text) if kind == "state" else HIDDEN


class Scrubber:
    """Hides opaque state and credentials, by key and by shape, and also the given `secrets`.

    Call it on text or JSON-like data; what is clean comes back as the same object.
    It is also a `logging` filter: `handler.addFilter(midline.scrub)`.
    """

    __slots__ = ("_known",)

    def __init__(self, *secrets: str) -> None:
        known = Literals((form for text in secrets for form in spellings(text)), as_words=True)
        self._known: Finder | None = of_kind("credential", known) if secrets else None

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
            if kind and not (isinstance(value, str) and PLACEHOLDER.fullmatch(value)):
                return _hide(kind, value if isinstance(value, str) else value.hex())
        return self._walk(value, depth + 1)

    def _string(self, text: str, depth: int) -> str:
        if (held := jsonio.held_in(text)) is not None:
            clean = self._walk(held, depth + 1)
            return text if clean is held else json.dumps(clean, ensure_ascii=False)
        found = [*find_credentials(text, wary=True), *_state(text), *_HEADER_PAIR(text)]
        found += search(text, self._known) if self._known else ()
        findings = joined(found, rank=lambda kind: kind != "state")
        return replaced(text, findings, lambda found: _hide(found.kind, text[found.start : found.end]))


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


def one_line(text: str) -> str:
    return printable(text.replace("\n", "\\n"))


def excerpt(text: str, width: int = 48) -> str:
    return one_line(text if len(text) <= width else text[: width - 1] + "…")


def label(name: object) -> str:
    """A key or a type from outside data, made fit for a note."""
    return excerpt(scrub(str(name)[:200]), 40)


def _common_start(old: str, new: str) -> int:
    return bisect_left(range(1, len(old) + 1), True, key=lambda length: not new.startswith(old[:length]))


def common_ends(old: str, new: str) -> tuple[int, int]:
    """How many characters the two share at the start, and then at the end."""
    head = _common_start(old, new)
    return head, _common_start(old[head:][::-1], new[head:][::-1])


def around_change(old: str, new: str, width: int = 64) -> tuple[str, str]:
    """Both texts from a little before their first difference."""
    start = max(0, _common_start(old, new) - width // 3)
    lead = "…" if start > 0 else ""
    return lead + excerpt(old[start:], width), lead + excerpt(new[start:], width)


class Piece:
    """A stretch of a history's JSON that remembers its scrubbed form. Keep it on its message.

    It is scrubbed again only if a secret that came or went may occur in it.
    """

    __slots__ = ("digested", "scrubbed", "source")

    def __init__(self, source: bytes) -> None:
        self.source = source
        self.scrubbed: tuple[Secrets, bytes] | None = None
        self.digested: tuple[Secrets, bytes] | None = None
        """The scrubbed form in which all content is a digest too."""


def scrub_each(pieces: Sequence[Piece], secrets: Secrets, *, content: bool = True) -> list[bytes]:
    """Each piece made safe to show, on one line. Without `content`, all text is a digest as well."""
    scrubbing, slot = _Scrubbing(pieces, secrets), "scrubbed" if content else "digested"
    results = []
    for piece in pieces:
        secrets_then, result = getattr(piece, slot) or (None, b"")
        if secrets_then is None or scrubbing.affects(piece, secrets_then):
            result = scrubbing.afresh(piece, content)
        setattr(piece, slot, (secrets, result))
        results.append(result)
    return results


class _Scrubbing:
    def __init__(self, pieces: Sequence[Piece], secrets: Secrets) -> None:
        self._pieces, self._secrets = pieces, secrets
        self._changes: dict[int, tuple[Secrets, list[list[bytes]]]] = {}
        """The changed secrets, by the id of an earlier set, which is held so that its id stays its own."""

    @cached_property
    def _scrub(self) -> Scrubber:
        return Scrubber(*(secret.reveal() for secret in self._secrets))

    @cached_property
    def _everything(self) -> bytes:
        return _searchable(b",".join(piece.source for piece in self._pieces))

    def afresh(self, piece: Piece, content: bool) -> bytes:
        values = self._scrub(jsonio.parse(b"[%b]" % piece.source))
        result = jsonio.dump(values if content else without_content(values))[1:-1]
        return piece.source if result == piece.source else result

    def affects(self, piece: Piece, earlier: Secrets) -> bool:
        """Whether a secret that came or went since `earlier` may occur in the piece."""
        if id(earlier) not in self._changes:
            # Most new secrets were redacted, and occur nowhere: one search settles that for all pieces.
            changed = _fragments(earlier ^ self._secrets)
            self._changes[id(earlier)] = earlier, [f for f in changed if _holds(self._everything, f)]
        if not (changes := self._changes[id(earlier)][1]):
            return False
        text = _searchable(piece.source)
        return any(_holds(text, fragments) for fragments in changes)


def _fragments(secrets: Iterable[Secret]) -> list[list[bytes]]:
    """For each spelling, the stretches that look the same however often JSON has quoted them."""
    forms = {form for secret in secrets for form in spellings(secret.reveal())}
    return [re.split(rb'["\\/\x00-\x1f]', jsonio.utf8(form)) for form in forms]


def _holds(text: bytes, fragments: list[bytes]) -> bool:
    return all(fragment in text for fragment in fragments)


def _searchable(source: bytes) -> bytes:
    """`source`, and also what it says once escapes are read: JSON in a string may escape any character."""
    readings = [source]
    while b"\\u" in readings[-1] and len(readings) < 5:
        text = readings[-1].decode(errors="surrogatepass")
        text, escapes = re.subn(r"(?<!\\)\\++u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), text)
        if not escapes:
            break
        readings.append(jsonio.utf8(text))
    return b",".join(readings)
