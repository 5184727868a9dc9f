"""Where the current turn begins, for models that forget the reasoning of earlier ones."""

from collections.abc import Iterable

from attrs import frozen


@frozen
class Turns:
    """Indexes of the last plain user message, and of the last one that followed a finished answer.

    Between the two lies a tool loop that a user message interrupted.
    """

    current: int = -1
    loop: int = -1


def find_turns(messages: Iterable[tuple[str, object]]) -> Turns:
    """Takes the role of each message, and whether it holds a tool call or a result."""
    current, loop, answered = -1, -1, True
    for index, (role, uses_tools) in enumerate(messages):
        if uses_tools:
            answered = False
        elif role in ("assistant", "model"):
            answered = True
        elif role == "user":
            current, loop, answered = index, index if answered else loop, False
    return Turns(current, loop)
