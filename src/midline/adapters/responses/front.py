"""This format's server side."""

from collections.abc import Mapping
from types import MappingProxyType

from midline.adapters import Assembler, Front, StreamWriter
from midline.adapters.base.serving.front import Action, Original, has_other_text, keeps_stop
from midline.adapters.openai_errors import error_body
from midline.adapters.responses.replies import (
    ItemEvents,
    as_output,
    counts_of,
    empty_response,
    ending_of,
    item_of,
    texts_of,
)
from midline.adapters.responses.stream import ResponsesAssembler
from midline.adapters.responses.writer import ResponsesWriter
from midline.basics.jsonio import Json
from midline.ir import Assistant, TurnPart


class ResponsesFront(Front):
    paths: Mapping[str, Action] = MappingProxyType(
        {r"(?P<root>.*)/responses": "call", r"(?P<root>.*)/responses/input_tokens": "count"}
    )
    history_field = "input"
    names_events = True

    def bypass(self, fields: Json) -> str | None:
        return "background" if fields.get("background") else None

    def item(self, part: TurnPart, source: Json | None = None) -> Json | None:
        return item_of(part, source)

    def body(self, reply: Assistant, model: str, original: Original | None) -> Json:
        response: Json = (
            dict(original.body) if original else empty_response(model) | {"usage": counts_of(reply.usage)}
        )
        response["output"] = [as_output(item) for item in self.items(reply, original)]
        if original and has_other_text(reply, original):
            response.pop("output_text", None)
            for text in (
                text for item in response["output"] for text in texts_of(item) if "logprobs" in text
            ):
                text["logprobs"] = []
        return response if keeps_stop(reply, original) else response | ending_of(reply)

    def events(self, body: Json) -> list[Json]:
        begun: Json = body | {
            "status": "in_progress",
            "output": [],
            "usage": None,
            "incomplete_details": None,
        }
        return [
            {"type": "response.created", "response": begun},
            *(
                event
                for place, item in enumerate(body["output"])
                for event in ItemEvents(item, place).whole()
            ),
            {"type": f"response.{body.get('status') or 'completed'}", "response": body},
        ]

    def numbered(self, event: Json, number: int) -> Json:
        return event | {"sequence_number": number}

    def writer(self, model: str, assembler: Assembler | None) -> StreamWriter:
        return ResponsesWriter(model, assembler if isinstance(assembler, ResponsesAssembler) else None)

    def error(self, status: int, message: str, code: str | None) -> Json:
        return error_body(status, message, code)

    def error_event(self, status: int, message: str, code: str | None) -> Json:
        # The documented event has these fields at its top, but the SDK raises only for `error`.
        return {"type": "error", "code": code, "message": message, "param": None} | self.error(
            status, message, code
        )

    def count(self, tokens: int) -> Json:
        return {"object": "response.input_tokens", "input_tokens": tokens}
