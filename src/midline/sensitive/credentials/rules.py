"""Every way of finding a credential. Where two find the same text, the earlier one names its kind."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from midline.sensitive.credentials import assignments, columns, labels, private_keys
from midline.sensitive.credentials.places import PLACES, in_cookie_headers, in_kubernetes_secrets
from midline.sensitive.credentials.tokens import TOKENS
from midline.sensitive.findings import Finder, of_kind


class Rule(NamedTuple):
    find: Finder
    hints: Sequence[str]
    """Text without any of these, in any case, has nothing to find. Looking for them is far faster."""


def _rules() -> Iterator[Rule]:
    yield Rule(of_kind("private_key", private_keys.in_pem), ["PRIVATE KEY"])
    yield Rule(of_kind("private_key", private_keys.in_base64), private_keys.BASE64_MARKS)
    yield from (Rule(of_kind(token.kind, token.detector()), token.prefixes) for token in TOKENS)
    yield Rule(assignments.after_labels, labels.KEYWORDS)
    yield from (Rule(place.find, place.hints) for place in PLACES)
    yield Rule(in_cookie_headers, ["cookie", "curl "])
    yield Rule(columns.under_headings, ["pass", "pwd", "secret", "token", "key"])
    yield Rule(columns.in_insert_statements, ["insert into"])
    yield Rule(in_kubernetes_secrets, ["kind: secret", '"secret"'])


RULES = tuple(_rules())
