"""A provider's own summary of a prompt."""

from typing import NamedTuple

from .request import Json, Request


class Compaction(NamedTuple):
    item: Json
    """What the reply begins with."""
    request: Request
    """What the model then reads."""
    ends_reply: bool
