"""Anthropic Messages."""

from typing import Any

from midline.adapters import Adapter, Assembler, Draft, Front, Prompt, Reading, Round, TurnBuilder
from midline.adapters.anthropic.address import counting, headers, hosted, path
from midline.adapters.anthropic.encode import encode_body, encode_round
from midline.basics.jsonio import Json
from midline.ir import Assistant, Usage
from midline.targets import Profile, Target


class AnthropicAdapter(Adapter):
    """Anthropic Messages."""

    api = "anthropic"
    provider = "anthropic"
    key_header = "x-api-key"

    def path(self, draft: Draft) -> str:
        return path(draft)

    def headers(self, draft: Draft) -> dict[str, str]:
        return headers(draft)

    def encode_round(self, round: Round) -> list[Json]:
        return encode_round(round)

    def encode_body(self, draft: Draft) -> Json:
        return encode_body(draft)

    def hosted(self, body: Json, draft: Draft) -> Json:
        return hosted(body, draft)

    def counting(self, target: Target, path: str, body: Json) -> tuple[str, Json]:
        return counting(target, path, body)

    def counted(self, reply: Json) -> int:
        return int(
            reply["inputTokens" if "inputTokens" in reply else "input_tokens"]
        )  # the first is Bedrock's

    def decode(self, body: Any, turn: TurnBuilder) -> Assistant:
        from midline.adapters.anthropic.decode import decode

        return decode(body, turn)

    def assembler(self, turn: TurnBuilder) -> Assembler:
        from midline.adapters.anthropic.stream import AnthropicAssembler

        return AnthropicAssembler(turn)

    def usage(self, counts: Any) -> Usage:
        from midline.adapters.anthropic.usage import usage_of

        return usage_of(counts)

    def recognises(self, body: Json) -> bool:
        from midline.adapters.anthropic.read import recognises

        return recognises(body)

    def read(self, body: Json, reading: Reading) -> None:
        from midline.adapters.anthropic.read import read

        read(body, reading)

    def front(self) -> Front:
        from midline.adapters.anthropic.front import AnthropicFront

        return AnthropicFront()

    def prompt(self, body: Json, profile: Profile) -> Prompt:
        from midline.adapters.anthropic.prompt import prompt_of

        return prompt_of(body, profile)
