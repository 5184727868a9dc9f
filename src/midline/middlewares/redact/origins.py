"""Where each masked value came from: the kind of message, the file, and the hosts that it belongs to."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from midline.ir import Ambient, Assistant, File, Message, System, Text, ToolResult, User, per_message
from midline.middlewares.redact.destination import Origin, Source
from midline.middlewares.redact.files import files_holding
from midline.middlewares.redact.hosts import hosts_set_in
from midline.middlewares.redact.meaning import meaning_of
from midline.middlewares.redact.redaction import Surveys
from midline.middlewares.redact.survey import PUT_BACK, Survey, call_of
from midline.toolkit import Finding, Secret, readings

_MOST_PLACES = 16  # that are looked at for the files of one value


class _Place(NamedTuple):
    messages: Sequence[Message]
    position: int
    text: str
    finding: Finding


class Origins:
    """The origins of one request's values. They are worked out only when they are asked for."""

    def __init__(self, surveys: Surveys) -> None:
        request, self._originals, self._current, self._elsewhere = surveys
        self._original_messages, self._messages = request.original_messages, request.messages

    def of_labelled(self, value: str) -> Origin | None:
        """The origin of a value that some text of this request gives away."""
        if not (places := self._places.get(value)):
            return None
        messages, position, text, finding = places[0]
        files = [path for place in places[:_MOST_PLACES] for path in _files(place)]
        is_typed = messages is self._original_messages and _is_from_user(messages[position], text)
        return Origin(
            "user" if is_typed else "tool" if type(messages[position]) is ToolResult else "system",
            list(dict.fromkeys(files)),
            self._hosts_at(messages, position),
            Secret(meaning_of(text, finding, _files(places[0]))),
        )

    def of_unlabelled(self, value: str, position: int | None) -> Origin:
        """The origin of any other, which first stands in the message at `position` if it stands in one."""
        if position is None:
            return Origin("system", (), self._named_by_people, Secret(value))
        message = self._messages[position]
        # What stands in a turn's text has been shown to the user already.
        is_shown = type(message) in (User, Assistant) and value in message.text
        source: Source = "user" if is_shown else "tool" if type(message) is ToolResult else "system"
        return Origin(source, (), self._hosts_at(self._messages, position), Secret(value))

    @cached_property
    def _places(self) -> dict[str, list[_Place]]:
        """By value, each place that gives it away: first in the caller's messages, then in what was added."""
        places: dict[str, list[_Place]] = {}
        for messages, position, survey in self._surveys():
            for text, findings in survey.findings.items():
                for finding in findings:
                    if finding.label != PUT_BACK and type(messages[position]) is not Assistant:
                        place = _Place(messages, position, text, finding)
                        places.setdefault(finding.value_in(text), []).append(place)
        return places

    def _surveys(self) -> Iterator[tuple[Sequence[Message], int, Survey]]:
        yield from ((self._original_messages, seen.position, seen.survey) for seen in self._originals)
        if self._current is not self._originals:
            yield from ((self._messages, seen.position, seen.survey) for seen in self._current)
        yield from (([System(list(survey.findings))], 0, survey) for survey in self._elsewhere)

    def _hosts_at(self, messages: Sequence[Message], position: int) -> frozenset[str]:
        hosts = self._named_by_people | _hosts_in_message(messages[position], None)
        asked = call_of(messages, position)
        return hosts | hosts_set_in(readings(asked[1].arguments)[-1]) if asked else hosts

    @cached_property
    def _named_by_people(self) -> frozenset[str]:
        """A user's message that a middleware has made, such as a summary, may be a model's words."""
        said = [message for message in self._original_messages if type(message) in (User, System)]
        said += (message for message in self._messages if type(message) is System)
        return frozenset().union(*(_hosts_in_text(message, None) for message in said))


def _is_from_user(message: Message, text: str) -> bool:
    parts = (part for part in message.parts if type(part) is not Ambient)
    return type(message) is User and any(text in part.strings() for part in parts)


def _files(place: _Place) -> list[str]:
    for part in place.messages[place.position].parts:
        if type(part) is File and part.filename and part.text == place.text:
            return [part.filename]
    asked = call_of(place.messages, place.position)
    return files_holding(place.text, place.finding.start, asked[1].arguments if asked else None)


@per_message
def _hosts_in_message(message: Message, _: None) -> frozenset[str]:
    return frozenset().union(*(hosts_set_in(readings(text)[-1]) for text in message.strings()))


@per_message
def _hosts_in_text(message: Message, _: None) -> frozenset[str]:
    """An attached file is left out, since anybody may have written that."""
    return frozenset().union(*(hosts_set_in(p.text) for p in message.parts if isinstance(p, Text | Ambient)))
