"""`Tool.from_function`."""

import functools
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, TypeAdapter

import midline
from midline import Tool
from midline.testing import Call, Say

from support import ONE_PER_FORMAT, ask, faked


class Place(BaseModel):
    city: str


def forecast(place: Place, days: Annotated[int, Field(le=7)] = 1, *, unit: Literal["C", "F"] = "C") -> str:
    """Give the weather.

    Args:
        place: Where.
        days: How far ahead.

    Returns:
        A sentence.
    """
    return f"{place.city}, {days}, {unit}"


def test_the_signature_gives_the_schema_and_the_docstring_the_descriptions():
    tool = Tool.from_function(forecast)
    schema = tool.parameters.thaw()
    assert (tool.name, tool.description, schema["required"]) == ("forecast", "Give the weather.", ["place"])
    assert schema["properties"]["days"] == {
        "default": 1,
        "maximum": 7,
        "type": "integer",
        "description": "How far ahead.",
    }


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
@pytest.mark.parametrize("strict", [False, True])
def test_a_call_runs_through_pydantic(target, strict):
    pipeline, _ = faked(script=Say(calls=[Call("forecast", {"place": {"city": "Oslo"}})]))
    (call,) = pipeline.call(ask(target, tools=[Tool.from_function(forecast, strict=strict)])).tool_calls
    assert TypeAdapter(forecast).validate_json(call.arguments) == "Oslo, 1, C"


def test_methods_async_and_decorated_functions_and_other_docstring_styles():
    class Files:
        async def read(self, path: "str"):
            """Read.

            :param path: Which file.
            """

    @functools.wraps(forecast)
    def logged(*arguments, **named):
        return forecast(*arguments, **named)

    properties = Tool.from_function(Files().read).parameters.thaw()["properties"]
    assert properties == {"path": {"type": "string", "description": "Which file."}}
    assert Tool.from_function(logged) == Tool.from_function(forecast)


def positional(a: int, /): ...
def untyped(a): ...
def opaque(a: functools.partial): ...


@pytest.mark.parametrize(
    ("function", "cause"),
    [(positional, "by position"), (untyped, "has no type"), (opaque, "JSON can hold"), (Place, "a function")],
)
def test_what_cannot_be_a_tool_is_refused_with_the_cause(function, cause):
    with pytest.raises(midline.InvalidRequest, match=cause):
        Tool.from_function(function)
