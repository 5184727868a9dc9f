"""The archive: a history as versioned JSON text, one message to a line."""

import json
from collections.abc import Iterable
from typing import Any

from midline.adapters.read_request import from_openai
from midline.archive.entries import from_entries, to_entry
from midline.basics import jsonio
from midline.errors import ArchiveError, LimitExceeded
from midline.ir import Assistant, Message
from midline.ir.history import checked_messages
from midline.sensitive.frames import hides_locals

VERSION = 3
"""It adds drafts. A history without any is written as version 2, so that an earlier midline can open it."""
_HEAD, _HEAD_WITH_DRAFTS = (f'{{"format":"midline","version":{n},"messages":[\n' for n in (2, VERSION))
_SEPARATOR, _TAIL = ",\n", "\n]}\n"


@hides_locals
def dumps(history: Iterable[Message]) -> str:
    """The history with its reasoning state and its real, unredacted text. Store it as you would a secret."""
    messages = checked_messages(history)
    head = _HEAD_WITH_DRAFTS if any(type(each) is Assistant and each.drafts for each in messages) else _HEAD
    text = head + _SEPARATOR.join(to_entry(message).decode() for message in messages) + _TAIL
    jsonio.check_size(len(text))  # never write what `loads` would refuse
    return text


@hides_locals
def loads(text: str | bytes) -> list[Message]:
    """Read what `dumps` wrote, or a JSON list of OpenAI-style messages."""
    return history_of(parse_document(text))


def split_entries(text: str | bytes) -> list[str]:
    """The unparsed entries of an archive that is laid out as `dumps` does it. Any other is a `ValueError`."""
    text = text.decode() if isinstance(text, bytes) else text
    if not (isinstance(text, str) and text.startswith((_HEAD, _HEAD_WITH_DRAFTS)) and text.endswith(_TAIL)):
        raise ValueError("not one entry to a line")
    jsonio.check_size(len(text))
    return text[text.index("\n") + 1 : -len(_TAIL)].split(_SEPARATOR)


def parse_document(text: str | bytes) -> Any:
    """Parse JSON text, or raise an `ArchiveError` that says what is wrong without quoting it."""
    if not isinstance(text, str | bytes | bytearray):
        raise ArchiveError(
            f"Expected JSON text, not {type(text).__name__}. For a list of dicts: from_openai()."
        )
    try:
        return jsonio.parse(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except LimitExceeded:
        raise
    except json.JSONDecodeError as error:
        place = f"at line {error.lineno}, column {error.colno}"
        problem = f"{jsonio.syntax_problem(error)} {place}" if error.doc.strip() else "it is empty"
    except UnicodeDecodeError as error:
        problem = f"byte {error.start} is not {error.encoding}. Save it as UTF-8"
    except ValueError:
        problem = "a number in it is too long"
    raise ArchiveError(f"This is not valid JSON: {problem}.")


def is_archive(document: Any) -> bool:
    """Whether parsed JSON is a midline archive."""
    return isinstance(document, dict) and document.get("format") == "midline"


def history_of(document: Any) -> list[Message]:
    """The messages in a parsed archive, or in a list of OpenAI-style messages."""
    if isinstance(document, list):
        return from_openai(document)
    if not is_archive(document):
        raise ArchiveError('This is neither a midline archive ("format": "midline") nor a list of messages.')
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ArchiveError("The archive is damaged: it has no version number.")
    if version > VERSION:
        raise ArchiveError(f"The archive is version {version}, and this midline reads {VERSION}. Upgrade it.")
    if not isinstance(entries := document.get("messages"), list):
        raise ArchiveError("The archive is damaged: messages should be a list.")
    return list(checked_messages(from_entries(entries, "The archive")))
