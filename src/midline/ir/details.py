"""What a provider says about a reply, besides its content."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from attrs import field, frozen

from midline.basics.jsonio import EMPTY, FrozenJson, freeze
from midline.basics.value import Value, wrong_type


@frozen(kw_only=True)
class ReplyDetails(Value):
    """A turn's `details`. What the provider does not say is `None` or empty.

    Args:
        id: The provider's id for the reply.
        model: The model that served it, as the provider names it.
        request_id: The id to quote to the provider's support. It is a header, and not archived.
        container: The id of Anthropic's code container. It is sent back while the turn's tools are pending.
        stop: Why it stopped, in the provider's own terms, such as a refusal's category or the stop string.
        reports: What else the provider reported, under its own names, such as `groundingMetadata`.
            `CacheMarkers` adds the time of the reply, as `midline_received_at`, and `midline_prompt`.
        rate_limits: The response's rate-limit headers. They are not archived.
    """

    id: str | None = None
    model: str | None = None
    request_id: str | None = field(default=None, eq=False)
    container: str | None = None
    stop: FrozenJson = field(default=EMPTY, converter=freeze)
    reports: FrozenJson = field(default=EMPTY, converter=freeze)
    rate_limits: FrozenJson = field(default=EMPTY, converter=freeze, eq=False)

    def __attrs_post_init__(self) -> None:
        for value in self.id, self.model, self.request_id, self.container:
            if value is not None and type(value) is not str:
                raise wrong_type("Each id and name in ReplyDetails", "a str", value)

    if TYPE_CHECKING:

        def replace(
            self,
            *,
            id: str | None = ...,
            model: str | None = ...,
            request_id: str | None = ...,
            container: str | None = ...,
            stop: Mapping[str, Any] | None = ...,
            reports: Mapping[str, Any] | None = ...,
            rate_limits: Mapping[str, Any] | None = ...,
        ) -> Self: ...
