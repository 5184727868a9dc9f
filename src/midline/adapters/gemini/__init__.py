"""Gemini generateContent."""

from typing import Any

from midline.adapters import Adapter, Assembler, Draft, Front, Prompt, Reading, Round, TurnBuilder
from midline.adapters.gemini.address import counting, path
from midline.adapters.gemini.encode import encode_body, encode_round
from midline.basics.jsonio import Json
from midline.ir import Assistant, Usage
from midline.targets import Profile, Target


class GeminiAdapter(Adapter):
    """Gemini generateContent."""

    api = "gemini"
    provider = "gemini"
    key_header = "x-goog-api-key"
    timeout_header = "x-server-timeout"

    def path(self, draft: Draft) -> str:
        return path(draft)

    def encode_round(self, round: Round) -> list[Json]:
        return encode_round(round)

    def encode_body(self, draft: Draft) -> Json:
        return encode_body(draft)

    def counting(self, target: Target, path: str, body: Json) -> tuple[str, Json]:
        return counting(target, path, body)

    def counted(self, reply: Json) -> int:
        return int(reply["totalTokens"])

    def decode(self, body: Any, turn: TurnBuilder) -> Assistant:
        from midline.adapters.gemini.decode import decode

        return decode(body, turn)

    def assembler(self, turn: TurnBuilder) -> Assembler:
        from midline.adapters.gemini.stream import GeminiAssembler

        return GeminiAssembler(turn)

    def usage(self, counts: Any) -> Usage:
        from midline.adapters.gemini.usage import usage_of

        return usage_of(counts)

    def recognises(self, body: Json) -> bool:
        from midline.adapters.gemini.read import recognises

        return recognises(body)

    def read(self, body: Json, reading: Reading) -> None:
        from midline.adapters.gemini.read import read

        read(body, reading)

    def front(self) -> Front:
        from midline.adapters.gemini.front import GeminiFront

        return GeminiFront()

    def prompt(self, body: Json, profile: Profile) -> Prompt:
        from midline.adapters.gemini.prompt import prompt_of

        return prompt_of(body, profile)
