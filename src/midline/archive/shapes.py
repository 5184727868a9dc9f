"""Version 1 of a saved message. An unknown field is an error, since ignoring it would lose it."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, with_config
from typing_extensions import TypedDict


@with_config({"extra": "forbid"})
class _Closed(TypedDict):
    pass


class _Marker(_Closed, total=False):
    ttl: str


class _Markable(_Closed, total=False):
    cache: _Marker


class _Input(_Markable, total=False):
    volatile: bool


class _Text(_Input):
    type: Literal["text"]
    text: str


class _Ambient(_Input):
    type: Literal["ambient"]
    name: str
    text: str
    pinned: NotRequired[bool]
    trusted: NotRequired[bool]


class _Media(_Input, total=False):
    data: str
    media_type: str
    url: str
    file_id: str


class _Image(_Media):
    type: Literal["image"]
    detail: NotRequired[str]


class _File(_Media):
    type: Literal["file"]
    filename: NotRequired[str]


class _Reasoning(_Closed):
    type: Literal["reasoning"]
    text: str


class _ToolCall(_Markable):
    type: Literal["tool_call"]
    id: str
    name: str
    arguments: NotRequired[str]


class _Usage(_Closed, total=False):
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    long_cache_write_tokens: int
    reasoning_tokens: int


_InputParts = list[Annotated[_Text | _Ambient | _Image | _File, Field(discriminator="type")]]


class _Said(_Closed):
    role: Literal["system", "user"]
    parts: _InputParts


class _Result(_Closed):
    role: Literal["tool"]
    call_id: str
    parts: _InputParts
    is_error: NotRequired[bool]


class _Turn(_Closed):
    role: Literal["assistant"]
    parts: list[Annotated[_Text | _Reasoning | _ToolCall, Field(discriminator="type")]]
    state: NotRequired[Any]  # damaged state must not keep the public parts from loading
    model: NotRequired[str]
    stop_reason: NotRequired[str]
    usage: NotRequired[_Usage]
    records: NotRequired[dict[str, Any]]


class Entries(TypedDict):
    messages: list[Annotated[_Said | _Result | _Turn, Field(discriminator="role")]]
