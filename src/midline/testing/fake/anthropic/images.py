"""Anthropic's rules for images."""

import base64
import re
import struct

from ..request import Json, forbid, require

_SIGNATURES = {
    "image/jpeg": rb"\xff\xd8\xff",
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}
_MOST_BYTES = 5 * 2**20
_MOST_PIXELS, _MOST_PIXELS_AMONG_MANY, _MANY = 8000, 2000, 20


def check_images(images: list[tuple[str, Json]]) -> None:
    """Takes each image block with its path. Only a PNG's size is read."""
    most = _MOST_PIXELS_AMONG_MANY if len(images) > _MANY else _MOST_PIXELS
    for path, block in images:
        source = block["source"]
        if source["type"] != "base64":
            continue
        declared, head = source["media_type"], base64.b64decode(source["data"][:32])
        require(declared in _SIGNATURES, f"{path}: media_type should be one of {', '.join(_SIGNATURES)}")
        forbid(len(source["data"]) > _MOST_BYTES, f"{path}: image exceeds 5 MB maximum")
        actual = next((kind for kind, start in _SIGNATURES.items() if re.match(start, head, re.S)), None)
        require(
            actual in (None, declared), f"{path}: Image does not match the provided media type {declared}"
        )
        if actual == "image/png" and len(head) == 24:
            require(
                max(struct.unpack(">II", head[16:])) <= most,
                f"{path}: At least one of the image dimensions exceed max allowed size: {most} pixels",
            )
