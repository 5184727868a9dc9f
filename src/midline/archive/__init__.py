"""Saving and loading histories: the only place besides the wire where opaque state is written."""

from midline.archive.counters import CounterStore, Spent
from midline.archive.postgres import PostgresStore
from midline.archive.recent import Recent
from midline.archive.sqlite import SQLiteStore
from midline.archive.store import Kept, SideStore, Store
from midline.archive.text import dumps, loads

__all__ = [
    "CounterStore",
    "Kept",
    "PostgresStore",
    "Recent",
    "SQLiteStore",
    "SideStore",
    "Spent",
    "Store",
    "dumps",
    "loads",
]
