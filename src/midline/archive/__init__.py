"""Saving and loading histories: the only place besides the wire where opaque state is written."""

from midline.archive.store import SQLiteStore, Store
from midline.archive.text import dumps, loads

__all__ = ["SQLiteStore", "Store", "dumps", "loads"]
