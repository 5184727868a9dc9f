"""Blocks and items that midline has no part for."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Self

from attrs import field, frozen

from midline.basics import jsonio
from midline.basics.jsonio import FrozenJson, Json, freeze
from midline.basics.value import check_types, flag, set_slot
from midline.ir.envelope import Envelope, Unreadable
from midline.ir.markers import CacheMarker, check_marker
from midline.ir.parts.base import BasePart
from midline.ir.provider_json import Rewrite, map_readable, object_at, take_ciphertext


@frozen
class Native(BasePart):
    """A block or item in one wire format's own terms, such as a web search and its results.

    Its own format gets it untouched, and any other its readable `text`.

    Args:
        api: The format.
        item: The block or item. Any ciphertext in it moves to `state`.
        state: Its ciphertext, which only the model that made it gets back. See `Native.received`.
        cache: A marker that caches the request up to here.
        volatile: The next request will lack this part.
    """

    api: str
    item: FrozenJson = field(converter=freeze)
    state: Envelope | None = field(default=None, kw_only=True)
    cache: CacheMarker | None = field(default=None, kw_only=True)
    volatile: bool = field(default=False, converter=flag, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_types(self, str, "a str", "api")
        check_types(self, Envelope | None, "an Envelope", "state")
        check_marker(self.cache)
        jsonio.check_size(len(self.item.raw))
        item = self.item.thaw()
        if ciphertext := list(take_ciphertext(item)):
            set_slot(self, "item", freeze(item))
            set_slot(self, "state", Envelope(None, "", "", True, jsonio.dump(ciphertext).decode()))

    @classmethod
    def received(
        cls, api: str, item: Mapping[str, Any], scope: str | None, *, beside: str = "", bound: bool = False
    ) -> Self:
        """An item that came from `scope`, which is a `Target`'s.

        Its ciphertext holds only while the item, and any text `beside` it, stay as they are. A `bound` item
        is for that scope alone even without ciphertext.
        """
        native = cls(api, item)
        if native.state is None and not bound:
            return native
        ciphertext, opaque = (native.state.reveal(), True) if native.state else ("[]", False)
        return native.replace(state=Envelope(scope, native._carrier(beside), "", opaque, ciphertext))

    @property
    def kind(self) -> str:
        """Its type or, in a format that has none, its first key."""
        item = self.item.thaw()
        return str(item.get("type") or next(iter(item), "item"))

    @property
    def text(self) -> str:
        """Its readable strings, one to a line."""
        return "\n".join(self.strings())

    def is_intact_for(self, scopes: Container[str | None], *, beside: str = "") -> bool:
        """Whether a target that reads `scopes` may have it whole."""
        state = self.state
        return state is None or (state.scope in scopes and state.carrier == self._carrier(beside))

    def reveal(self) -> Json:
        """The item with its ciphertext, for an adapter to send."""
        item = self.item.thaw()
        if self.state is not None and not isinstance(self.state, Unreadable):
            for (*path, key), ciphertext in jsonio.parse(self.state.reveal()):
                with suppress(LookupError, TypeError):  # an edit has taken its place away
                    object_at(item, path)[key] = ciphertext
        return item

    def sealed(self) -> Sequence[Envelope]:
        return (self.state,) if self.state and self.state.opaque else ()

    def map_strings(self, rewrite: Rewrite) -> Self:
        return self.replace(item=map_readable(self.item, rewrite))

    def identity(self) -> Sequence[str]:
        return "native", self.api, self.item.raw.decode(), self.state.checksum if self.state else ""

    def _carrier(self, beside: str) -> str:
        return sha256(self.item.raw + jsonio.utf8(beside)).hexdigest()

    if TYPE_CHECKING:

        def replace(
            self,
            *,
            api: str = ...,
            item: Mapping[str, Any] | None = ...,
            state: Envelope | None = ...,
            cache: CacheMarker | None = ...,
            volatile: bool = ...,
        ) -> Self: ...
