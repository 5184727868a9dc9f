"""The values of a Kubernetes Secret, which are secret whatever their keys are."""

import re
from collections.abc import Iterator

from midline.sensitive.credentials.code import Source
from midline.sensitive.credentials.hints import Hits
from midline.sensitive.findings import Finding

_SECRET_KIND = re.compile(r"""\bkind"?: ?"?Secret\b""")
_DATA = re.compile(r"""\bdata"?: ?\{?""")
_DATA_ENTRY = re.compile(
    r"""(?:[^\n"]{0,8}+\n[^\n]{0,120}?[ \t]|,? ?)"?([\w.-]{1,128}+)"?: ?"?"""
    r"""((?:[A-Za-z0-9+/]{4})++(?:[A-Za-z0-9+/]{2,3}=+)?)"""
    r"""(?:"|(?=\r?\n|\Z))"""
)


def in_kubernetes_secrets(source: Source, hits: Hits) -> Iterator[Finding]:
    """Every value under `data`, in each YAML document that has a Secret."""
    text, end = source.text, 0
    for hit in hits:
        if hit < end or not _SECRET_KIND.search(text, max(0, hit - 8), hit + 16):
            continue
        position = max(end, text.rfind("---\n", end, hit))
        end = text.find("---\n", hit) % (len(text) + 1)
        while data := _DATA.search(text, position, end):
            position = data.end()
            while (entry := _DATA_ENTRY.match(text, position, end)) and entry[1] not in ("kind", "type"):
                position = entry.end()
                yield Finding(*entry.span(2), "secret", entry[1], entry.start(1))
