"""Fitting one value to a target: look-alikes of the ambient tag are escaped, and foreign extras go."""

from collections.abc import Callable
from typing import TypeVar

from midline.adapters.base.encoding.round import Round
from midline.adapters.base.encoding.tag import DEFANGED, defang, defang_json
from midline.ir import Extras, File, Image, Native, Summary, Text, ToolCall
from midline.ir.extras import mapped
from midline.sensitive.excerpts import label
from midline.targets import Route

P = TypeVar("P", Text, Image, File, Native, Summary, ToolCall)


def fitted_extras(
    extras: Extras | None, route: Route, note: Callable[[str, str], None], *, foreign: bool = False
) -> Extras | None:
    """What the target gets of `extras`. `foreign` ones are another provider's, whatever their format."""
    if extras is None:
        return None
    if foreign or extras.api != route.api:
        if extras.fields:
            names = ", ".join(map(label, list(extras.fields)[:5]))
            note("field.dropped", f"Fields for another provider's {extras.api!r} API are left out: {names}.")
        return None
    if (clean := mapped(extras, defang)) is not extras:
        note(DEFANGED.code, DEFANGED.message)
    return clean if clean is None or extras.scope in route.readable_scopes else clean.replace(form=None)


def defanged(round: Round, part: P) -> P:
    """`part` with no look-alike in any of its strings."""
    if isinstance(part, ToolCall):
        clean = part.replace(name=defang(part.name), arguments=defang_json(part.arguments))
    else:
        clean = part.map_strings(defang)
    if clean is not part:
        round.note(DEFANGED.code, DEFANGED.message)
    return clean


def fitted_text(round: Round, part: Text, *, foreign: bool = False, cites: bool = True) -> list[Text]:
    """The part as the target gets it, or nothing if it is blank. Without `cites`, it loses its sources."""
    if not part.text or part.text.isspace():  # Anthropic and Vertex refuse blank text
        return []
    if not (part.extras or part.citations):
        return [part if defang(part.text) is part.text else defanged(round, part)]
    part = defanged(
        round, part.replace(extras=fitted_extras(part.extras, round.route, round.note, foreign=foreign))
    )
    wanted = [citation for citation in part.citations if citation.native]
    sent = [c for c in wanted if cites and c.native and can_read(round, c.native)]
    if len(sent) < len(wanted):
        round.note(
            "citation.dropped", "The target cannot read a text's citations, so it gets the text alone."
        )
    return [part.replace(citations=sent)]


def can_read(round: Round, part: Native, *, beside: str = "") -> bool:
    """Whether the target may have a native part as it is."""
    return part.api == round.route.api and part.is_intact_for(round.scopes, beside=beside)
