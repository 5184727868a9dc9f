"""A model's call of a tool."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from attrs import field, frozen

from midline.basics import jsonio
from midline.basics.value import wrong_type
from midline.errors import InvalidRequest
from midline.ir.markers import CacheMarker, check_marker
from midline.ir.parts.base import BasePart, Rewrite, sized


def _arguments(arguments: str | Mapping[str, Any]) -> str:
    if isinstance(arguments, str):
        return arguments
    if isinstance(arguments, Mapping):
        return jsonio.dump(arguments).decode()
    raise wrong_type("ToolCall.arguments", "a JSON string or a dict", arguments)


@frozen
class ToolCall(BasePart):
    """A call that you answer with a `ToolResult`.

    Args:
        id: What the result names as its `call_id`.
        name: The tool's name.
        arguments: The JSON exactly as the model wrote it, even if it is broken. A dict is serialised.
        cache: A marker that caches the request up to here.
        restored: The kinds of value that `Redact` put back into the arguments, such as `password`.
    """

    id: str
    name: str
    arguments: str = field(default="{}", converter=_arguments, repr=sized)
    cache: CacheMarker | None = field(default=None, kw_only=True)
    restored: tuple[str, ...] = field(default=(), kw_only=True, eq=False)
    volatile: ClassVar[bool] = False

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.id, str) and isinstance(self.name, str)):
            raise InvalidRequest("A ToolCall's id and name must be strings.")
        if self.cache is not None:
            check_marker(self.cache)

    def strings(self) -> Sequence[str]:
        return (self.arguments,)

    def map_strings(self, rewrite: Rewrite) -> Self:
        return self.replace(arguments=rewrite(self.arguments))

    def identity(self) -> Sequence[str]:
        return "call", self.id, self.name, self.arguments

    if TYPE_CHECKING:

        def replace(
            self,
            *,
            id: str = ...,
            name: str = ...,
            arguments: str | Mapping[str, Any] = ...,
            cache: CacheMarker | None = ...,
            restored: tuple[str, ...] = ...,
        ) -> Self: ...
