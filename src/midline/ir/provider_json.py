"""JSON in a provider's own terms: which of its strings can be read, and which are ciphertext."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from midline.basics import jsonio
from midline.basics.jsonio import FrozenJson, Json
from midline.sensitive.credentials.labels import label_of
from midline.sensitive.scrub import is_ciphertext

Rewrite = Callable[[str], str]
Path = tuple[str | int, ...]

_FREE_FORM = frozenset({"input", "args", "arguments", "response", "env", "parameters", "input_schema"})
"""Objects whose keys a model or a tool chose. They say nothing about the format, and can label a value."""
_UNREAD = re.compile(
    r"type|role|model|status|execution|ids?|.+(_id|Id)s?|media_type|mime_?[tT]ype"
    # How the provider reaches a file or a server.
    r"|authorization|headers|(server|image|file)_url|file_?[uU]ri"
)
_BINARY = re.compile(r"(data:[^,]{0,100};base64,)?[\w+/=-]{256,}+", re.ASCII)


def map_readable(fields: FrozenJson, rewrite: Rewrite) -> FrozenJson:
    """`fields` with `rewrite` applied to all but ids, tags and binary data."""
    before = fields.thaw()
    after = _mapped("", before, rewrite)
    return fields if after == before else jsonio.freeze(after)


def _mapped(key: str, value: Any, rewrite: Rewrite) -> Any:
    if _UNREAD.fullmatch(key) or not value:
        return value
    if isinstance(value, list):
        return [_mapped(key, item, rewrite) for item in value]
    if isinstance(value, dict):
        if key in _FREE_FORM:
            return _mapped_as_json(value, rewrite)
        return {name: _mapped(name, item, rewrite) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    if label_of(key):  # a password is known only by its key
        return next(iter(_mapped_as_json({key: value}, rewrite).values()), None)
    return value if _BINARY.fullmatch(value) else rewrite(value)


def _mapped_as_json(value: Json, rewrite: Rewrite) -> Json:
    text = jsonio.dump(value).decode()
    if (rewritten := rewrite(text)) == text:
        return value
    try:
        return dict(jsonio.parse(rewritten))
    except (TypeError, ValueError):
        return {"invalid_json": rewritten}


def take_ciphertext(data: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """Replace each piece of ciphertext in `data` with `None`, and give it with its place."""
    if isinstance(data, list):
        for index, item in enumerate(data):
            yield from take_ciphertext(item, (*path, index))
    elif isinstance(data, dict):
        for key, value in data.items():
            if is_ciphertext(data, key):
                data[key] = None
                yield (*path, key), value
            elif key not in _FREE_FORM:
                yield from take_ciphertext(value, (*path, key))


def without_ciphertext(fields: Json) -> Json:
    """The fields that hold none, at any depth."""
    holders = {path[0] for path, _ in take_ciphertext(jsonio.freeze(fields).thaw())}
    return {key: value for key, value in fields.items() if key not in holders}


def object_at(data: Any, path: Any) -> Any:
    """What `path` leads to."""
    for step in path:
        data = data[step]
    return data
