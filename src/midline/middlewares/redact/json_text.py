"""Keeping JSON valid when values are taken out of it."""

import re

from midline.basics import jsonio
from midline.sensitive.escapes import unescape
from midline.sensitive.findings import Finding

_JSON_SCALAR = re.compile(r'"((?:[^"\\]++|\\.)*+)"|(-?\d[\d.eE+-]*+)')


def within_json(text: str, findings: list[Finding]) -> list[Finding]:
    """The findings, cut to the strings and numbers that they touch if `text` is JSON, to keep it valid."""
    if not findings or not is_json(text):
        return findings
    inside: list[Finding] = []
    first = 0
    for scalar in _JSON_SCALAR.finditer(text):
        start, end = scalar.span(scalar.lastindex or 0)
        while first < len(findings) and findings[first].end <= start:
            first += 1
        for index in range(first, len(findings)):
            finding = findings[index]
            if finding.start >= end:
                break
            cut = max(start, finding.start), min(end, finding.end)
            piece, is_number = text[cut[0] : cut[1]], bool(scalar[2])
            if is_number or not _is_whole_string(piece) or _splits_escape(text, start, cut[0]):
                while inside and inside[-1].end > start:
                    inside.pop()
                whole = unescape(text[start:end])
                inside.append(finding._replace(start=start, end=end, value=whole, bare=is_number))
                break
            if cut == (finding.start, finding.end):
                inside.append(finding)
            elif piece:
                inside.append(finding._replace(start=cut[0], end=cut[1], value=unescape(piece)))
    return inside


def _is_whole_string(piece: str) -> bool:
    return "\\" not in piece or is_json(f'["{piece}"]')


def _splits_escape(text: str, string_start: int, position: int) -> bool:
    before = text[max(string_start, position - 64) : position]
    return "\\" in before[-5:] and re.search(r"(?<!\\)(?:\\\\)*+\\(?:u\w{0,3})?\Z", before) is not None


def is_json(text: str) -> bool:
    return jsonio.held_in(text) is not None
