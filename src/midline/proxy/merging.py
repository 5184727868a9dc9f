"""Making the pipeline's changes to a client's own JSON: a three-way merge.

midline writes a piece of a request twice: as it was read, which is the *base*, and as the middlewares left
it, which is the *new* one. Whatever differs between those two is changed in the client's JSON, and all else
stays as the client wrote it. So midline's picture of a format matters only where something has changed.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import chain, takewhile
from typing import Any

from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.ir import Message
from midline.proxy.bodies import Bytes, Raw, parsed
from midline.sensitive.scrub import is_ciphertext

_NAMES = ("call_id", "tool_use_id", "tool_call_id", "id", "name", "text")
_KINDS_BY_KEY = (
    *("thought", "text", "functioncall", "functionresponse", "inlinedata", "filedata"),
    "functiondeclarations",
)
_TAGS = ("type", "role", "status")
_MOST_COMPARISONS = 250_000


class Mismatch(Exception):
    """The client has written something that has changed in so different a way that it cannot be merged."""


def merged_entries(raw: Sequence[Raw], base: list[Any], new: list[Any], gone: Collection[str]) -> list[Bytes]:
    """The client's entries with the changes from `base` to `new` or, if those cannot be merged, `new`."""
    theirs = list(map(parsed, raw))
    try:
        if len(theirs) != len(base) and base != new:
            raise Mismatch
        is_one = len(base) == len(new) == 1
        result = [merged(theirs[0], base[0], new[0])] if is_one and base != new else merged(theirs, base, new)
        if gone:
            check_that_it_is_gone(gone, base, new, result)
    except Mismatch:
        result = new
    return as_bytes(result, theirs, raw)


def as_bytes(result: list[Any], theirs: list[Any], raw: Sequence[Raw]) -> list[Bytes]:
    """Entries as JSON, with the client's own bytes for each that is still as the client had it."""
    if len(result) == len(theirs) == 1 and result != theirs:  # so that a huge one is written only once
        return [jsonio.dump(result[0])]
    own: dict[bytes, Bytes] = dict(zip(map(jsonio.dump, theirs), raw, strict=True))
    return [own.get(entry, entry) for entry in map(jsonio.dump, result)]


def strings_gone(old: Sequence[Message], new: Sequence[Message]) -> set[str]:
    """The strings that the middlewares have taken out of some messages, or changed."""
    before, after = ({text for each in messages for text in each.strings()} for messages in (old, new))
    return before - after


def check_that_it_is_gone(gone: Collection[str], base: Any, new: Any, result: Any) -> None:
    """A client can have a text in more places than the encoder knows of, and none of them may keep it."""

    def texts(value: Any) -> set[str]:
        return {text for key, text in texts_in(value) if text and key not in _TAGS}

    if not (texts([*gone, base]) - texts(new)).isdisjoint(texts(result)):
        raise Mismatch


def merged(theirs: Any, base: Any, new: Any) -> Any:
    """`theirs` with the changes from `base` to `new`."""
    if base == new:
        return theirs
    match theirs, base, new:
        case dict(), dict(), dict():
            return _merged_object(theirs, base, new)
        case list(), list(), list():
            return _merged_list(theirs, base, new)
        case str(), [{"text": was}], [{"text": str(text)} as block] if base[0] == block | {"text": was}:
            return text  # one block of text can stay a bare string
        case str(), str(), str() if theirs != base:  # a call's arguments, in the client's spelling
            objects = list(map(_object_in, (theirs, base, new)))
            if None in objects:
                raise Mismatch
            result = merged(*objects)
            return new if result == objects[2] else jsonio.dump(result).decode()
    return new


def _merged_object(theirs: Json, base: Json, new: Json) -> Json:
    result = dict(theirs)
    for key in dict.fromkeys(chain(base, new)):
        if key in base and key in new and base[key] == new[key]:
            continue
        own = key_in(theirs, key)
        if key not in new:
            result.pop(own, None)
        elif key not in base:
            result[own] = new[key]
        elif own in theirs:
            result[own] = merged(theirs[own], base[key], new[key])
        else:
            raise Mismatch
    return result


def key_in(fields: Mapping[str, Any], key: str) -> str:
    """`key` as `fields` spell it. Gemini takes `system_instruction` for `systemInstruction`."""
    spellings = (own for own in fields if own.replace("_", "") == key.lower())
    return key if key in fields or key.islower() else next(spellings, key)


def _merged_list(theirs: list[Any], base: list[Any], new: list[Any]) -> list[Any]:
    places, became = _pairs(base, theirs), _pairs(base, new)
    slots, paired = [[item] for item in theirs], set(places.values())
    # The encoder may have joined these to an item of their kind, which then cannot be taken out alone.
    unpaired_kinds = {_kind(item) for place, item in enumerate(theirs) if place not in paired}
    for index, item in enumerate(base):
        if index in became and item == new[became[index]]:
            continue
        may_hold_others = index not in became or _kind(item) == "functiondeclarations"
        if (place := places.get(index)) is None or (may_hold_others and _kind(item) in unpaired_kinds):
            raise Mismatch
        slots[place] = [merged(theirs[place], item, new[became[index]])] if index in became else []
    return _with_rest(slots, new, {became[index]: places.get(index) for index in became})


def _with_rest(slots: list[list[Any]], items: list[Any], places: Mapping[int, int | None]) -> list[Any]:
    """The slots as one list, with each of the `items` that has no place put before the next that has one."""
    slots, place = [*slots, []], len(slots)
    for index in reversed(range(len(items))):
        if index not in places:
            slots[place].insert(0, items[index])
        elif (known := places[index]) is not None:
            place = known
    return list(chain.from_iterable(slots))


def supplied(theirs: Any, original: Any) -> Any:
    """A client's copy of a turn, with the reasoning and the fields of the `original` that it has dropped."""
    match theirs, original:
        case dict(), dict():
            result = dict(theirs)
            for key, value in original.items():
                own = key_in(theirs, key)
                is_kept = theirs.get(own) and not is_ciphertext(original, key)
                result[own] = supplied(theirs[own], value) if is_kept else value
            return result
        case list(), list():
            places = _pairs(original, theirs)
            if not all(index in places or _is_reasoning(item) for index, item in enumerate(original)):
                return original  # reasoning is taken back only among the items that it came with
            slots = [[item] for item in theirs]
            for index, place in places.items():
                slots[place] = [supplied(theirs[place], original[index])]
            return _with_rest(slots, original, places)
        case str(), str():
            return original if theirs in original else theirs  # the former has its <think> tags
    return theirs if type(theirs) is type(original) else original


def _is_reasoning(item: Any) -> bool:
    kind = _kind(item)
    return kind in ("thinking", "reasoning", "thought") or any(signatures_in(item))


def _pairs(old: Sequence[Any], new: Sequence[Any]) -> dict[int, int]:
    """By its index, which of the `new` items each of the `old` corresponds to. The order is kept."""
    if len(old) == len(new) and all(map(_are_alike, old, new)):
        return {index: index for index in range(len(old))}
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))
    pairs = {index: index for index in range(same)}

    def match(ours: range, others: range, keys: Sequence[Callable[[Any], Hashable]]) -> None:
        if not (ours and others and keys):
            return
        if len(ours) * len(others) > _MOST_COMPARISONS:
            raise Mismatch
        matcher = SequenceMatcher(
            None, [keys[0](old[i]) for i in ours], [keys[0](new[i]) for i in others], False
        )
        for tag, start, end, other_start, other_end in matcher.get_opcodes():
            if tag == "equal":
                pairs.update(zip(ours[start:end], others[other_start:other_end], strict=True))
            else:
                match(ours[start:end], others[other_start:other_end], keys[1:])

    match(range(same, len(old)), range(same, len(new)), (jsonio.dump, _name, _kind))
    return pairs


def _are_alike(one: Any, other: Any) -> bool:
    return _kind(one) == _kind(other) and _tool_in(one) == _tool_in(other)


def _tool_in(item: Any) -> Any:
    """The name of the tool that an item defines or calls."""
    function = item.get("function", item) if isinstance(item, dict) else None
    return function.get("name") if isinstance(function, dict) else None


def _kind(item: Any) -> Hashable:
    """What sort of thing an item of a list is. Gemini's parts say so only by their keys."""
    if not isinstance(item, dict):
        return type(item).__name__
    if kind := item.get("role") or item.get("type"):
        return str(kind)
    given = (key for key, value in item.items() if value is not None and value is not False)
    keys = {key.replace("_", "").lower() for key in given} - {"thoughtsignature"}
    if "parts" in keys:
        return "user"
    return next((kind for kind in _KINDS_BY_KEY if kind in keys), keys.pop() if len(keys) == 1 else "")


def _name(item: Any) -> Hashable:
    """What tells an item from the others of its list, whatever else about it has changed."""
    names = (item[key] for key in _NAMES if isinstance(item.get(key), str)) if isinstance(item, dict) else ()
    return next(iter(names), None) or str(_tool_in(item) or _kind(item))


def _object_in(text: str) -> Json | None:
    held = jsonio.held_in(text) if text.startswith("{") else None
    return held if isinstance(held, dict) else None


def texts_in(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each string in JSON data, with its key. One that holds a JSON object is read as that object."""
    if isinstance(value, str):
        inner = _object_in(value)
        yield from [(key, value)] if inner is None else texts_in(inner)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from texts_in(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item, key)


def with_texts(value: Any, replacements: Mapping[str, str]) -> Any:
    """JSON data in which some of the strings that `texts_in` gives are replaced."""
    if isinstance(value, str):
        if (inner := _object_in(value)) is None:
            return replacements.get(value, value)
        changed = with_texts(inner, replacements)
        return value if changed == inner else jsonio.dump(changed).decode()
    if isinstance(value, dict):
        return {key: with_texts(item, replacements) for key, item in value.items()}
    return [with_texts(item, replacements) for item in value] if isinstance(value, list) else value


def signatures_in(value: Any) -> Iterator[str]:
    """The signatures and other ciphertext in a provider's items."""
    if isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, dict | list):
                yield from signatures_in(item)
            elif is_ciphertext(value, key):
                yield item
    elif isinstance(value, list):
        for item in value:
            yield from signatures_in(item)
