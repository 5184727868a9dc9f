"""Making a probe's calls, and the ways in which a probe can end."""

from collections.abc import Sequence
from typing import Any

from midline.ir import Assistant, Message, Request, TextDelta, Usage
from midline.middlewares.standard_pipeline import standard
from midline.targets import Target
from midline.toolkit import AnyMiddleware

_LOST_STATE = ("state.recovered", "state.dropped_by_provider", "state.unreplayable")


class Differs(Exception):
    """The provider did not do what the profile says."""

    def __init__(self, what: str, *suggested: dict[str, Any]) -> None:
        super().__init__(what)
        self.suggested = suggested
        """Overrides that follow from what was seen."""


class Unclear(Exception):
    """The calls show neither agreement nor a difference."""


class Caller:
    """Calls one target through the standard pipeline, and adds each reply's usage to `spent`."""

    def __init__(self, target: Target, spent: list[Usage]) -> None:
        self.target, self.profile, self._spent = target, target.profile, spent

    def call(self, messages: Sequence[Message], *middlewares: AnyMiddleware, **settings: Any) -> Assistant:
        reply = standard(*middlewares).call(Request(self.target, messages, **settings))
        self._spent.append(reply.usage)
        if lost := [note for note in reply.notes if note.code in _LOST_STATE]:
            raise Differs(lost[0].message)
        return reply

    def stream(self, messages: Sequence[Message], **settings: Any) -> tuple[str, Assistant]:
        """The text of the deltas, and the reply."""
        with standard().stream(Request(self.target, messages, **settings)) as stream:
            text = "".join(event.text for event in stream if isinstance(event, TextDelta))
        self._spent.append(stream.reply.usage)
        return text, stream.reply
