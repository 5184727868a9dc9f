"""Short quotations for diagnostics. Scrub text before it comes here: a cut secret is not recognised."""

from os.path import commonpath

from midline.sensitive.scrub import printable


def one_line(text: str) -> str:
    return printable(text.replace("\n", "\\n"))


def excerpt(text: str, width: int = 48) -> str:
    return one_line(text if len(text) <= width else text[: width - 1] + "…")


def common_ends(old: str, new: str) -> tuple[int, int]:
    """How many characters the two share at the start, and then at the end."""
    head = len(commonpath([old, new]))
    return head, len(commonpath([old[head:][::-1], new[head:][::-1]]))


def around_change(old: str, new: str, width: int = 64) -> tuple[str, str]:
    """Both texts from a little before their first difference."""
    start = max(0, len(commonpath([old, new])) - width // 3)
    lead = "…" * (start > 0)
    return lead + excerpt(old[start:], width), lead + excerpt(new[start:], width)
