"""The tag around ambient text, and the defusing of anything else that looks like it."""

import re
from functools import cache

from midline.ir import Ambient, Text

TAG = "ambient_context"


@cache
def _look_alike() -> re.Pattern[str]:
    invisible = r"\xad\u200b-\u200f\u2060-\u2064\ufeff"
    letters = (f"[{letter}{chr(ord(letter) + 0xFEE0)}][{invisible}]*+" for letter in "ambientcontext")
    name = "".join(letter + r"[\s_\uff3f-]*+" * (place == 6) for place, letter in enumerate(letters))
    return re.compile(rf"[<\u2039\u2329\u27e8\u3008\ufe64\uff1c](?=[\s/\\\uff0f{invisible}]*+{name})", re.I)


def defang(text: str) -> str:
    """`text` with the opening bracket of each look-alike escaped. Clean text is returned as it is."""
    if text.isascii() and ("<" not in text or "ambient" not in text.lower()):
        return text
    return _look_alike().sub("&lt;", text)


def tagged(part: Ambient) -> Text:
    return Text(f'<{TAG} name="{part.name}">\n{defang(part.text)}\n</{TAG}>', cache=part.cache)
