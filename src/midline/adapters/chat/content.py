"""Writing the content of a message."""

from collections.abc import Sequence
from typing import assert_never

from midline.adapters.base.encoding.blocks import is_plain_text, joined, marked, with_extras
from midline.adapters.base.encoding.round import Content, Round
from midline.adapters.base.media import base64_of, filename_of, link_of
from midline.basics.jsonio import Json, present
from midline.ir import Extras, File, Image, Native, Text
from midline.ir.extras import written

_AUDIO_FORMATS = {"audio/mpeg": "mp3", "audio/mp3": "mp3", "audio/wav": "wav", "audio/x-wav": "wav"}


def content_of(parts: Sequence[Content], round: Round, extras: Extras | None) -> str | list[Json]:
    """A string where possible. Only a list can carry a marker, and the form must not change with it."""
    if is_plain_text(parts):
        text = joined(parts)
        if not (text and (round.profile.cache_marker or written(extras, "list"))):
            return text
    return [marked(block_of(part, round), part.cache, round.profile) for part in parts]


def block_of(part: Content, round: Round) -> Json:
    match part:
        case Text():
            return with_extras({"type": "text", "text": part.text}, part.extras)
        case Native():
            return part.reveal()
        case Image() | File():
            block = _media(part)
            return (
                block_of(round.unsupported(part), round) if block is None else with_extras(block, part.extras)
            )
        case _:
            assert_never(part)


def _media(part: Image | File) -> Json | None:
    link, kind = link_of(part), written(part.extras, "type")
    if link and written(part.extras, "bare"):
        return {"type": kind, kind: link}
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": present(url=link, detail=part.detail)} if link else None
    if link is None:
        return {"type": "file", "file": {"file_id": part.file_id}}
    if kind not in (None, "file", "input_audio"):
        return {"type": kind, kind: {"url": link}}
    audio_format = written(part.extras, "format") or _AUDIO_FORMATS.get(part.media_type or "")
    if part.data is not None and audio_format and kind != "file":
        return {"type": "input_audio", "input_audio": {"data": base64_of(part), "format": audio_format}}
    if part.data is not None or kind == "file":
        return {"type": "file", "file": present(filename=filename_of(part), file_data=link)}
    return None
