"""What a wire object has beyond the fields that midline has names for."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from attrs import field, frozen

from midline.basics.jsonio import EMPTY, FrozenJson, freeze
from midline.basics.value import Value, check_types, wrong_type
from midline.errors import InvalidRequest
from midline.ir.provider_json import Rewrite, map_readable, take_ciphertext


@frozen
class Extras(Value):
    """Fields of one wire format, kept beside a part, a message or a tool.

    Args:
        api: The format.
        fields: They are added to the object in that format. Other formats leave them out, with a note.
        form: How the object was written, where midline would write it another way. It holds no content.
        scope: The one target that gets the `form`.
    """

    api: str
    fields: FrozenJson = field(default=EMPTY, converter=freeze)
    form: FrozenJson = field(default=EMPTY, converter=freeze, kw_only=True)
    scope: str | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_types(self, str, "a str", "api")
        check_types(self, str | None, "a str", "scope")
        if any(json and any(take_ciphertext(json.thaw())) for json in (self.fields, self.form)):
            raise InvalidRequest(
                "Extras may hold no signature or ciphertext: that would go round its checks."
            )

    if TYPE_CHECKING:

        def replace(
            self,
            *,
            api: str = ...,
            fields: Mapping[str, Any] | None = ...,
            form: Mapping[str, Any] | None = ...,
            scope: str | None = ...,
        ) -> Self: ...


def check_extras(extras: object) -> None:
    """Refuse an `extras=` argument of the wrong type."""
    if extras is not None and not isinstance(extras, Extras):
        raise wrong_type("extras", "an Extras or None", extras, "Write extras=Extras(api, {...}).")


def mapped(extras: Extras | None, rewrite: Rewrite) -> Extras | None:
    """`extras` with `rewrite` applied to the readable strings of its fields."""
    return extras and extras.replace(fields=map_readable(extras.fields, rewrite))


def identity_of(extras: Extras | None) -> Sequence[str]:
    """What `extras` adds to a digest."""
    return (extras.api, extras.fields.raw.decode()) if extras and extras.fields else ()


def written(extras: Extras | None, aspect: str) -> Any:
    """One aspect of the form in which an object was written, or `None`."""
    return extras.form.get(aspect) if extras and aspect in extras.form else None
