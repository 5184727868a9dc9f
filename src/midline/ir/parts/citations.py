"""Where a piece of text comes from."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from attrs import field, frozen

from midline.basics.value import Value, check_types, wrong_type
from midline.ir.parts.base import sized
from midline.ir.parts.native import Native
from midline.ir.provider_json import Rewrite


@frozen(kw_only=True)
class Citation(Value):
    """A source that the model gave for a `Text`. What the provider does not say is `None`.

    Args:
        url: The source's address.
        title: Its title or file name.
        quote: The passage of the source that is cited.
        start: Where the words that it supports begin in the part's text. Without it, it is for the whole.
        end: Where they end.
        native: The citation as the provider wrote it, if the provider wants it back.
    """

    url: str | None = field(default=None, repr=sized)
    title: str | None = field(default=None, repr=sized)
    quote: str | None = field(default=None, repr=sized)
    start: int | None = None
    end: int | None = None
    native: Native | None = None

    def __attrs_post_init__(self) -> None:
        check_types(self, str | None, "a str", "url", "title", "quote")
        check_types(self, int | None, "an int", "start", "end")
        check_types(self, Native | None, "a Native", "native")

    @classmethod
    def reported(cls, **fields: object) -> Self:
        """From a provider's values. One of an odd type is left out, so that it does not cost the reply."""
        usable: dict[str, Any] = {
            name: value
            for name, value in fields.items()
            if type(value) is (int if name in ("start", "end") else str)
        }
        return cls(**usable)

    def map_strings(self, rewrite: Rewrite) -> Self:
        """This citation with `rewrite` applied to each string that a model can read."""
        return self.replace(
            url=self.url and rewrite(self.url),
            title=self.title and rewrite(self.title),
            quote=self.quote and rewrite(self.quote),
            native=self.native and self.native.map_strings(rewrite),
        )

    if TYPE_CHECKING:

        def replace(
            self,
            *,
            url: str | None = ...,
            title: str | None = ...,
            quote: str | None = ...,
            start: int | None = ...,
            end: int | None = ...,
            native: Native | None = ...,
        ) -> Self: ...


def checked_citations(citations: Iterable[Citation]) -> tuple[Citation, ...]:
    """The citations as a tuple."""
    checked = tuple(citations) if isinstance(citations, Iterable) else (citations,)
    for citation in checked:
        if not isinstance(citation, Citation):
            raise wrong_type("Text.citations", "a list of Citation objects", citation)
    return checked
