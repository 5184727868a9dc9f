"""Each vendor's schema rules, as a schema that breaks one and a fragment of the refusal."""

import pytest
from fake_wire import Talk

from midline.testing.fake import FakeProvider

TEXT = {"type": "string"}
LOOP = {"$defs": {"A": {"type": "array", "items": {"$ref": "#/$defs/A"}}}}


def closed(value, **more):
    return {
        "type": "object",
        "properties": {"a": value},
        "required": ["a"],
        "additionalProperties": False,
    } | more


def openai(schema, strict=True):
    return Talk(
        "responses", text={"format": {"type": "json_schema", "name": "n", "schema": schema, "strict": strict}}
    )


def claude(schema, copies=1):
    tools = [{"name": f"f{n}", "input_schema": schema, "strict": True} for n in range(copies)]
    return Talk("anthropic", "claude-sonnet-4-6", tools=tools)


def gemini(schema):
    return Talk("gemini", tools=[{"functionDeclarations": [{"name": "f", "parametersJsonSchema": schema}]}])


def kimi(schema):
    return Talk(
        "chat", "kimi-k2.6", tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}]
    )


@pytest.mark.parametrize(
    ("talk", "fragment"),
    [
        (openai({"type": "array", "items": TEXT}), "top level"),
        (openai(closed({"type": "array"}), strict=False), "missing items"),
        (openai(closed(TEXT | {"format": "uri"})), "not a valid format"),
        (openai(closed(TEXT | {"pattern": "(?!a)"})), "lookaround"),
        (
            openai(closed({"type": "array", "items": TEXT, "uniqueItems": True})),
            "'uniqueItems' is not permitted",
        ),
        (openai(closed({"title": "A"})), "'type' key"),
        (openai(closed({"type": "object"})), "must be false"),
        (openai(closed(TEXT, required=[])), "every key"),
        (openai(closed({"$ref": "#", "title": "A"})), "beside it"),
        (openai(closed({"$ref": "#/properties/a"})), "defined at the top level"),
        (claude(closed({"type": "integer", "minimum": 1})), "'minimum' is not permitted"),
        (claude(closed({"type": "array", "items": TEXT, "minItems": 2})), "other than 0 or 1"),
        (claude(closed({"$ref": "#/$defs/A"}, **LOOP)), "Circular"),
        (claude(closed(TEXT, properties={"ids[]": TEXT})), "Property keys"),
        (claude(closed(TEXT), 21), "Too many strict tools"),
        (claude(closed(TEXT, properties={"b": TEXT, "c": TEXT}), 13), "optional parameters"),
        (claude(closed({"type": ["string", "null"]}), 17), "union types"),
        (gemini(closed({"type": "array"})), "items: missing"),
        (gemini(closed({"$ref": "#/$defs/A"})), "undefined schema"),
        (gemini(closed(TEXT, required=["b"])), "not defined"),
        (kimi(closed(TEXT | {"anyOf": [TEXT]})), "in anyOf items"),
        (kimi(closed({"$ref": "#/properties/a"})), "start with"),
    ],
)
def test_a_schema_that_breaks_a_rule_is_refused(talk, fragment):
    assert fragment in (FakeProvider().judge(talk.api, talk.body, model=talk.model) or "")
