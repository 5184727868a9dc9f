from base64 import b64encode

from midline.ir import File, Image


def base64_of(part: Image | File) -> str:
    return b64encode(part.data or b"").decode()


def link_of(part: Image | File) -> str | None:
    """The part's own URL, or its data as one. `None` for an upload."""
    return part.url if part.data is None else f"data:{part.media_type};base64,{base64_of(part)}"


def filename_of(part: File) -> str:
    """OpenAI refuses file data without a name."""
    return part.filename or f"file.{(part.media_type or '').rpartition('/')[2]}"
