"""Any tool and any answer's schema gives a request that passes the vendors' rules, as the fake has them."""

import datetime
import decimal
import enum
import json
import os
import pathlib
import uuid
from typing import Annotated, Any, Literal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, HttpUrl, create_model

import midline
from midline import Request, Target, Tool, User
from midline.testing import FakeProvider

from support import CLAUDE, DEEPSEEK, GEMINI, GPT, OLDER_CLAUDE, codes, faked, walk

jsonschema = pytest.importorskip("jsonschema")
Validator = jsonschema.Draft202012Validator
NOTHING_REMOTE = pytest.importorskip("referencing").Registry()

KIMI = "kimi/kimi-k2.6"
TARGETS = [CLAUDE, OLDER_CLAUDE, GPT, Target("openai/gpt-4.1", api="chat"), GEMINI, KIMI, DEEPSEEK]
SCHEMA_KEYS = ("input_schema", "parameters", "parametersJsonSchema", "schema", "responseJsonSchema")
MCP_SERVERS = sorted(pathlib.Path(os.environ.get("MCP_TOOLS", "missing")).glob("*.json"))


def legal(target, **request):
    """The wire request and its schemas. The fake accepts it, and each schema is valid as one."""
    wire = midline.standard().render(Request(target, [User("Hi")], **request))
    route = wire.request.target
    assert FakeProvider().judge(route.api, wire.content, model=route.model) is None
    schemas = list(schemas_in(wire.body))
    for schema in schemas:
        Validator.check_schema(schema)
    return wire, schemas


def schemas_in(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        if key in SCHEMA_KEYS:
            yield value
        elif isinstance(value, dict | list):
            yield from schemas_in(value)


def tool_schema(target, schema, **options):
    wire, (sent,) = legal(target, tools=[Tool("f", "", schema, **options)])
    return sent, codes(wire)


def having(**properties):
    return {"type": "object", "properties": properties}


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Tree(BaseModel):
    branches: list["Tree"]


class Chain(BaseModel):
    next: "Chain | None" = None


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: int = 0


# Each is a type and a value of it.
LEAVES = [
    (str, "a"),
    (int, 3),
    (float, 0.5),
    (bool, True),
    (bytes, b"a"),
    (Any, [1, {"a": None}]),
    (list, [1, "a"]),
    (dict, {"a": 1}),
    (HttpUrl, "https://example.com/"),
    (decimal.Decimal, "1.5"),
    (pathlib.Path, "a/b"),
    (uuid.UUID, uuid.UUID(int=1)),
    (datetime.datetime, "2026-01-01T00:00:00Z"),
    (datetime.timedelta, 60),
    (Colour, "red"),
    (Literal["a", 1, None], 1),
    (Literal['say "hi"'], 'say "hi"'),
    (set[str], {"a"}),
    (Annotated[int, Field(ge=1, lt=10, multiple_of=3)], 3),
    (Annotated[str, Field(min_length=2, max_length=4, pattern="^[a-z]+$")], "ab"),
    (Annotated[list[int], Field(min_length=2, max_length=3)], [1, 2]),
    (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "dog"}),
    (Tree, {"branches": [{"branches": []}]}),
    (Chain, {"next": {}}),
]
NAMES = st.sampled_from(["a", "b", "c", "title", "type", "items", "properties", "default", "enum"])


def model_of(fields):
    definitions = {
        name: (kind, Field(value if optional else ..., description=words, validate_default=True))
        for name, ((kind, value), optional, words) in fields.items()
    }
    values = {name: value for name, ((_, value), _, _) in fields.items()}
    return create_model("Model", **definitions), values


def models(inner):
    field = st.tuples(inner, st.booleans(), st.sampled_from([None, "A field."]))
    return st.dictionaries(NAMES, field, min_size=1, max_size=4).map(model_of)


def containers(inner):
    return st.one_of(
        inner.map(lambda one: (list[one[0]], [one[1]])),
        inner.map(lambda one: (dict[str, one[0]], {"key": one[1]})),
        inner.map(lambda one: (one[0] | None, None)),
        st.tuples(inner, inner).map(lambda two: (two[0][0] | two[1][0], two[0][1])),
        st.tuples(inner, inner).map(lambda two: (tuple[two[0][0], two[1][0]], (two[0][1], two[1][1]))),
        models(inner),
    )


@pytest.mark.filterwarnings("ignore")  # pydantic's, on some of the models
@settings(max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(models(st.recursive(st.sampled_from(LEAVES), containers, max_leaves=6)))
def test_a_generated_model_is_legal_everywhere_and_its_values_stay_valid(drawn):
    model, values = drawn
    instance = model.model_validate(values).model_dump(mode="json")
    for target in TARGETS:
        for request in (
            {"output": model},
            *({"tools": [Tool("f", "", model, strict=s)]} for s in (False, True)),
        ):
            wire, schemas = legal(target, **request)
            for schema in schemas:
                Validator(schema).validate(instance)
            assert schemas or "schema.changed" in codes(wire)


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("server", MCP_SERVERS, ids=lambda path: path.stem)
def test_a_real_mcp_servers_tools_are_legal_and_keep_their_parameters(server, strict, target):
    """`.ci/mcp_tools.py` lists them into the folder that MCP_TOOLS names."""
    listed = sorted(json.loads(server.read_bytes()), key=lambda tool: tool["name"])
    tools = [
        Tool(f"mcp/{t['name']}", t.get("description", ""), t["inputSchema"], strict=strict) for t in listed
    ]
    _, schemas = legal(target, tools=tools)
    for tool, sent in zip(listed, schemas, strict=True):
        assert sent.get("properties", {}).keys() >= tool["inputSchema"].get("properties", {}).keys()


TEXT = {"type": "string"}
EITHER = having(id=TEXT, url=TEXT) | {"anyOf": [{"required": ["id"]}, {"required": ["url"]}]}
HAND_WRITTEN = {
    "either": (EITHER, {"id": "1"}),
    "root union": ({"oneOf": [having(a=TEXT) | {"required": ["a"]}, having(b=TEXT)]}, {"a": "x"}),
    "root allOf": ({"allOf": [having(a=TEXT), {"$ref": "#/$defs/B"}], "$defs": {"B": having(b=TEXT)}}, {}),
    "no type": ({"properties": {"a": TEXT}}, {"a": "x"}),
    "no items": (having(labels={"type": "array"}), {"labels": [1]}),
    "pointer": (having(start={"type": "integer"}, end={"$ref": "#/properties/start"}), {"end": 1}),
    "dangling": (having(a={"$ref": "#/$defs/Gone"}), {"a": 1}),
    "remote": (having(a={"$ref": "https://example.com/a.json"}), {"a": 1}),
    "draft 4": (
        having(n={"type": "number", "minimum": 0, "exclusiveMinimum": True, "required": True}),
        {"n": 1},
    ),
    "draft 7": (
        having(p={"$ref": "#/definitions/P"}) | {"definitions": {"P": {"items": [TEXT]}}},
        {"p": ["a"]},
    ),
    "python types": (having(a={"type": "str"}, b="integer", c=True), {"a": "x", "b": 1, "c": []}),
    "undeclared": (having() | {"required": ["a"]}, {"a": 1}),
    "odd name": (having(**{"$filter": TEXT, "ids[]": TEXT}), {"$filter": "x"}),
    "itself": (having(child={"$ref": "#"}), {"child": {}}),
    "lookahead": (having(a=TEXT | {"pattern": "^(?!x)"}), {"a": "y"}),
}


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("name", HAND_WRITTEN)
def test_a_hand_written_schema_is_legal_and_allows_what_it_did(name, target):
    schema, value = HAND_WRITTEN[name]
    sent, _ = tool_schema(target, schema)
    if not (
        name in ("dangling", "remote") and target in (CLAUDE, OLDER_CLAUDE)
    ):  # Claude follows no references
        Validator(sent, registry=NOTHING_REMOTE).validate(value)
    tool_schema(target, schema, strict=True)
    legal(target, output=schema)


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_a_schema_that_needs_no_change_keeps_its_bytes(target):
    schema = {"properties": {"z": TEXT | {"maxLength": 3}, "a": TEXT}, "x-own": 1, "type": "object"}
    wire, _ = legal(target, tools=[Tool("f", "", schema)])
    assert (json.dumps(schema, separators=(",", ":")).encode() in wire.content, codes(wire)) == (True, [])


def test_a_constraint_that_cannot_be_sent_is_described_and_noted():
    sent, notes = tool_schema(CLAUDE, EITHER)
    assert ('"required":["url"]' in sent["description"], notes) == (True, ["schema.changed"])
    model = create_model("M", link=(HttpUrl, ...), tags=(set[str], ...))
    wire, (sent,) = legal(GPT, output=model)
    assert "format: uri" in sent["properties"]["link"]["description"]
    assert "uniqueItems" in sent["properties"]["tags"]["description"]
    assert (wire.body["text"]["format"]["strict"], codes(wire)) == (True, ["schema.changed"])


@pytest.mark.parametrize(
    ("target", "kind"), [(GPT, dict[str, int]), (CLAUDE, dict[str, int]), (CLAUDE, Tree)]
)
def test_what_strict_mode_cannot_say_is_sent_whole_and_not_enforced(target, kind):
    tool = Tool("f", "", create_model("M", x=(kind, ...)), strict=True)
    wire, (sent,) = legal(target, tools=[tool])
    assert (sent, codes(wire)) == (tool.parameters.thaw(), ["schema.changed"])
    assert not wire.body["tools"][0].get("strict")


def test_strict_tools_past_claudes_limit_are_not_enforced():
    tools = [Tool(f"f{n:02}", "", having(a=TEXT) | {"required": ["a"]}, strict=True) for n in range(22)]
    for target, enforced in (OLDER_CLAUDE, 20), (CLAUDE, 22):
        assert sum("strict" in tool for tool in legal(target, tools=tools)[0].body["tools"]) == enforced


def test_an_answer_that_is_a_list_is_wrapped_where_it_must_be_and_parses_either_way():
    request = Request(GPT, [User("Hi")], output={"type": "array", "items": TEXT})
    pipeline, fake = faked(script=['{"value": ["a"]}', '["a"]', 'Here:\n```json\n["a"]\n```'])
    replies = [pipeline.call(request.replace(target=target)) for target in (GPT, GEMINI, CLAUDE)]
    assert [reply.parse(list[str]) for reply in replies] == [["a"]] * 3
    assert [next(schemas_in(sent.body))["type"] for sent in fake.exchanges] == ["object", "array", "array"]


def test_references_that_multiply_are_never_expanded():
    definitions = {
        f"D{n}": having(a={"$ref": f"#/$defs/D{n + 1}"}, b={"$ref": f"#/$defs/D{n + 1}"}) for n in range(60)
    }
    schema = having(a={"$ref": "#/$defs/D0"}) | {"$defs": definitions | {"D60": TEXT}}
    for target in TARGETS:
        assert len(list(walk(tool_schema(target, schema, strict=True)[0]))) < 1000
