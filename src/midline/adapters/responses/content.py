"""Writing the content of a message or a result."""

from typing import assert_never

from midline.adapters.base.encoding.blocks import marked, with_extras
from midline.adapters.base.encoding.round import Content, Round
from midline.adapters.base.media import filename_of, link_of
from midline.basics.jsonio import Json, present
from midline.ir import File, Image, Native, Text


def content_block(part: Content, round: Round) -> Json:
    match part:
        case Text():
            block = {"type": "input_text", "text": part.text}
        case Native():
            return marked(part.reveal(), part.cache, round.profile)
        case Image():
            detail = part.detail or "auto"
            block = present(type="input_image", image_url=link_of(part), file_id=part.file_id, detail=detail)
        case File():
            if (part.media_type or "").startswith(("audio/", "video/")) and not part.extras:
                return content_block(round.unsupported(part), round)
            if part.data is None:
                block = present(type="input_file", file_url=part.url, file_id=part.file_id)
            else:
                block = present(type="input_file", filename=filename_of(part), file_data=link_of(part))
        case _:
            assert_never(part)
    return marked(with_extras(block, part.extras), part.cache, round.profile)
