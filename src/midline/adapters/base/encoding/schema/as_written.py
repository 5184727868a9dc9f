"""Knowing a schema that was read from a body for the same target."""

from hashlib import sha256

from midline.basics.jsonio import FrozenJson
from midline.ir import Extras
from midline.ir.extras import written


def fingerprint(schema: FrozenJson) -> str:
    """What a reader records of a schema that is to be sent as it was written."""
    return sha256(schema.raw).hexdigest()[:16]


def is_as_written(schema: FrozenJson, extras: Extras | None) -> bool:
    """Whether this very schema was read from a body for the target, and so needs no rewriting."""
    return extras is not None and written(extras, "schema") == fingerprint(schema)
