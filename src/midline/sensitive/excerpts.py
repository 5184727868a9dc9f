"""Short quotations for diagnostics. Scrub text before it comes here: a cut secret is not recognised."""

from bisect import bisect_left

from midline.sensitive.scrub import printable, scrub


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


def counted(number: int, noun: str) -> str:
    """Such as `1 turn` or `3 turns`."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
