"""OpenAI Responses."""

from typing import Any

from midline.adapters import Adapter, Assembler, Draft, Front, Prompt, Reading, Round, TurnBuilder
from midline.adapters.responses.encode import encode_body, encode_round
from midline.basics.jsonio import Json
from midline.ir import Assistant, Usage
from midline.targets import Profile, Target


class ResponsesAdapter(Adapter):
    """OpenAI Responses."""

    api = "responses"
    provider = "openai"

    def path(self, draft: Draft) -> str:
        return "/responses"

    def encode_round(self, round: Round) -> list[Json]:
        return encode_round(round)

    def encode_body(self, draft: Draft) -> Json:
        return encode_body(draft)

    def counting(self, target: Target, path: str, body: Json) -> tuple[str, Json]:
        counted = (
            "model",
            "input",
            "instructions",
            "tools",
            "tool_choice",
            "parallel_tool_calls",
            "text",
            "reasoning",
        )
        return f"{path}/input_tokens", {name: body[name] for name in counted if name in body}

    def decode(self, body: Any, turn: TurnBuilder) -> Assistant:
        from midline.adapters.responses.decode import decode

        return decode(body, turn)

    def assembler(self, turn: TurnBuilder) -> Assembler:
        from midline.adapters.responses.stream import ResponsesAssembler

        return ResponsesAssembler(turn)

    def usage(self, counts: Any) -> Usage:
        from midline.adapters.responses.usage import usage_of

        return usage_of(counts)

    def recognises(self, body: Json) -> bool:
        from midline.adapters.responses.read import recognises

        return recognises(body)

    def read(self, body: Json, reading: Reading) -> None:
        from midline.adapters.responses.read import read

        read(body, reading)

    def front(self) -> Front:
        from midline.adapters.responses.front import ResponsesFront

        return ResponsesFront()

    def prompt(self, body: Json, profile: Profile) -> Prompt:
        from midline.adapters.responses.prompt import prompt_of

        return prompt_of(body, profile)
