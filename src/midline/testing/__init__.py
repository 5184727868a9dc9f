"""Test a pipeline offline: a strict fake provider, assertions, and snapshots of what is sent."""

from typing import TYPE_CHECKING

from midline.basics.lazy import lazy_exports

if TYPE_CHECKING:
    from midline.testing.assertions import (
        assert_cache_reusable,
        assert_nothing_leaks,
        assert_prefix_stable,
        assert_reasoning_survives,
    )
    from midline.testing.fake import Call, FakeProvider, Fault, Say
    from midline.testing.interception import Interception, MemoryStore
    from midline.testing.playback import connect, play
    from midline.testing.snapshots import effect, without_content
    from midline.testing.stores import assert_store_conforms
else:  # pytest imports this package for every run, whether or not the tests use it
    __getattr__ = lazy_exports(
        globals(),
        assertions="assert_cache_reusable assert_nothing_leaks "
        "assert_prefix_stable assert_reasoning_survives",
        fake="Call FakeProvider Fault Say",
        interception="Interception MemoryStore",
        playback="connect play",
        snapshots="effect without_content",
        stores="assert_store_conforms",
    )

__all__ = [
    "Call",
    "FakeProvider",
    "Fault",
    "Interception",
    "MemoryStore",
    "Say",
    "assert_cache_reusable",
    "assert_nothing_leaks",
    "assert_prefix_stable",
    "assert_reasoning_survives",
    "assert_store_conforms",
    "connect",
    "effect",
    "play",
    "without_content",
]
