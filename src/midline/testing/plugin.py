"""The pytest plugin. It is loaded on install, so it imports what a fixture needs only when that is used."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from syrupy.assertion import SnapshotAssertion

    from midline.testing.fake import FakeProvider


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """Let syrupy see the content of midline's values, in a test that takes snapshots."""
    fixtures = getattr(item, "fixturenames", ())
    if "syrupy" not in sys.modules or not ("snapshot" in fixtures or "wire_snapshot" in fixtures):
        return (yield)
    from midline.testing.extension import showing_content

    with showing_content():
        return (yield)


@pytest.fixture
def no_network() -> Iterator[None]:
    """Blocks connections to anything but this machine."""
    from midline.testing.network import loopback_only

    with loopback_only():
        yield


@pytest.fixture
def wire_snapshot(request: pytest.FixtureRequest, no_network: None) -> SnapshotAssertion:
    """Compare with `pipeline.render(...)`. Write snapshots with `pytest --snapshot-update`."""
    try:
        from midline.testing.extension import WireSnapshotExtension
    except ImportError:
        pytest.fail("wire_snapshot needs syrupy. Install midline's testing extra.", pytrace=False)
    snapshot: SnapshotAssertion = request.getfixturevalue("snapshot")
    return snapshot.use_extension(WireSnapshotExtension)


@pytest.fixture
def fake_provider(no_network: None) -> FakeProvider:
    """A strict fake provider that answers "OK". Reach it with `connect(pipeline, fake_provider)`."""
    from midline.testing.fake import FakeProvider

    return FakeProvider()
