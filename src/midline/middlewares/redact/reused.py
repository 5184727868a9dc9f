"""Taking the values out of a finished turn: to show it, or because a cache hands it to another call."""

from collections.abc import Sequence

from midline.ir import Assistant, ToolCall
from midline.middlewares.redact.known import Known, Matcher, Searched
from midline.middlewares.redact.policy import Policy
from midline.middlewares.redact.recollection import RECORD
from midline.middlewares.redact.records import (
    DAMAGED,
    DOUBTFUL,
    MASKED,
    Claim,
    masked_before,
    without_restored,
)
from midline.toolkit import RESTORED, Rewrite, joined, jsonio, search

_OWN_RECORDS = RESTORED, MASKED, DOUBTFUL, RECORD


def with_placeholders(turn: Assistant) -> Assistant:
    """The turn with a placeholder in the place of each value that was put back into it."""
    claims = masked_before(turn)
    try:
        turn = without_restored(turn)[0]
    except DAMAGED:  # a hook has edited it, so the values have to be searched for
        return turn.map_strings(_masking(claims))
    cited = (
        part.map_strings(_masking(claims)) if getattr(part, "citations", ()) else part for part in turn.parts
    )
    return turn.replace(parts=list(cited)) if claims else turn


def without_values(turn: Assistant, policy: Policy) -> Assistant:
    """`with_placeholders`, and with no record that holds a value."""
    masked, records = _masking(masked_before(turn)), {}
    for name, record in turn.records.thaw().items():
        text = jsonio.dump(record).decode()
        # Ambient text and summaries are recorded as they were before masking.
        if name not in _OWN_RECORDS and masked(text) == text and not policy.find(text):
            records[name] = record
    parts = with_placeholders(turn).parts
    return turn.replace(
        parts=[p.replace(restored=()) if type(p) is ToolCall else p for p in parts], records=records
    )


def _masking(claims: Sequence[Claim]) -> Rewrite:
    matcher = Matcher([Known(claim, True) for claim in claims])
    names = {claim.value.reveal(): claim.placeholder for claim in claims}

    def masked(text: str) -> str:
        found = search(text, lambda layer: matcher.find(Searched(layer)))
        for finding in reversed(joined(found, rank=len)):
            text = text[: finding.start] + names.get(finding.value or "", "[removed]") + text[finding.end :]
        return text

    return masked
