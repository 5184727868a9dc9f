"""JSON text, JSON objects and frozen JSON objects."""

from midline.basics.jsonio.frozen import EMPTY, FrozenJson, freeze, verbatim
from midline.basics.jsonio.objects import merge, present, with_defaults, without
from midline.basics.jsonio.text import (
    MAX_BYTES,
    MAX_DEPTH,
    Json,
    check_size,
    dump,
    fragment,
    mend,
    object_fragment,
    parse,
    pretty,
    syntax_problem,
    utf8,
)

__all__ = [
    "EMPTY",
    "MAX_BYTES",
    "MAX_DEPTH",
    "FrozenJson",
    "Json",
    "check_size",
    "dump",
    "fragment",
    "freeze",
    "mend",
    "merge",
    "object_fragment",
    "parse",
    "present",
    "pretty",
    "syntax_problem",
    "utf8",
    "verbatim",
    "with_defaults",
    "without",
]
