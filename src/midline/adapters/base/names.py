"""Tool names that the target would refuse, mapped to ones that it takes."""

import re
from functools import lru_cache
from hashlib import sha256

from midline.basics import jsonio


@lru_cache(maxsize=4096)
def legal_name(name: str, pattern: str) -> str:
    """It depends on the name alone, so it stays the same as other tools come and go."""
    if re.fullmatch(pattern, name, re.ASCII):
        return name
    readable = re.sub(r"[^A-Za-z0-9_]+", "_", name)[:52]
    prefix = "" if readable[:1].isalpha() else "t_"
    return f"{prefix}{readable}_{sha256(jsonio.utf8(name)).hexdigest()[:8]}"
