"""Bringing in histories and request bodies that other tools wrote."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from midline.adapters import Adapter, Reading
from midline.basics.jsonio import Json
from midline.errors import ArchiveError, ConfigurationError, LimitExceeded
from midline.formats.registry import adapter_for, adapter_of
from midline.ir import Assistant, Message, Note, Request
from midline.ir.history import checked_messages
from midline.sensitive.frames import hides_locals
from midline.sensitive.scrub import printable, scrub
from midline.targets import Target
from midline.targets.profile import EFFORTS, gated_body


@hides_locals
def from_openai(messages: Iterable[Mapping[str, Any]]) -> list[Message]:
    """Read a list of Chat-style messages. Raw reasoning state is left out, with a note on its turn."""
    if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
        raise ArchiveError(f"Expected a list of messages, not {type(messages).__name__}.")
    messages = list(messages)
    if any(isinstance(item, Mapping) and "type" in item and "role" not in item for item in messages):
        raise ArchiveError("These look like Responses items. Use read_request({'input': items}).messages.")
    reading = _read(adapter_for("chat"), {"messages": messages})
    for note in reading.notes:
        turn = reading.messages[note.position or 0]
        if note.code == "import.dropped" or not isinstance(turn, Assistant):
            raise ArchiveError(f"{note.message} Remove it, or use read_request(), which notes what it drops.")
        reading.messages[note.position or 0] = turn.replace(notes=[note])
    return list(checked_messages(reading.messages))


@hides_locals
def read_request(
    body: Mapping[str, Any],
    *,
    api: str | None = None,
    target: str | Target | None = None,
    adapters: Sequence[Adapter] = (),
) -> Request:
    """Read a request body in any of the four formats. Its `notes` say what could not come along.

    The format is detected unless `api` is given. Without `target`, it is the format's own vendor with the
    body's model. Fields that midline has no setting for stay in `extra_body` if the format stays the same.
    """
    if not isinstance(body, Mapping):
        raise ArchiveError(f"Expected a request body (a dict), not {type(body).__name__}.")
    rest = dict(body)
    adapter = adapter_for(api, adapters) if api else adapter_of(rest, adapters)
    api, reading = adapter.api, _read(adapter, rest)
    reading.take(rest, temperature="temperature", top_p="top_p")
    model = rest.pop("model", None) or "unknown"
    rest.pop("stream", None)
    if reading.settings.get("reasoning") not in (None, *EFFORTS):
        reading.notes.append(Note("import.dropped", "The reasoning effort is none that midline knows."))
        del reading.settings["reasoning"]

    try:
        target = target or _likely_target(str(model), adapter, reading)
        request = Request(target, reading.messages, tools=reading.tools, **reading.settings)
    except TypeError:
        raise ArchiveError("The body cannot be read: one of its settings has the wrong type.") from None
    extra: Json = {}
    for key, value in rest.items():
        if value is not None and request.target.api == api and _passes_gate(key, value):
            extra[key] = value
        elif value is not None:
            reading.notes.append(Note("import.dropped", f"The field {printable(key)[:40]!r} is left out."))
    notes = tuple(note.replace(middleware="read_request") for note in reading.notes)
    return request.replace(extra_body=extra, notes=notes)


def _likely_target(model: str, adapter: Adapter, reading: Reading) -> Target:
    """A body does not say who it was for, and many providers take Chat."""
    if adapter.provider is None:
        raise ConfigurationError(f"A body in the {adapter.api!r} format needs target=.")
    target = Target(f"{adapter.provider}/{model}", api=adapter.api)
    if "/" in model or not any(family(model, adapter.api) for family in target.route.entry.families):
        why = f"The body's model may not be {target.provider}'s. Pass target= before you send it."
        reading.notes.append(Note("import.target_guessed", why))
    return target


def _passes_gate(key: str, value: Any) -> bool:
    try:
        gated_body({key: value})
    except ConfigurationError:
        return False
    return True


def _read(adapter: Adapter, body: Json) -> Reading:
    reading = Reading()
    try:
        adapter.read(body, reading)
    except LimitExceeded:
        raise
    except KeyError as error:
        problem = f"it lacks {error}"
    except ValueError as error:
        problem = str(error)
    except (TypeError, AttributeError, IndexError, RecursionError):
        problem = f"a field in it does not have the {adapter.api!r} format's type"
    else:
        return reading
    raise ArchiveError(f"{reading.where} cannot be read: {printable(scrub(problem))[:200].rstrip('.')}.")
