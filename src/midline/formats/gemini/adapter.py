"""The format as one object. All but encoding is imported at first use, so that a render starts quickly."""

from typing import Any

from midline.adapters import Adapter, Assembler, Draft, Front, Prompt, Reading, Round, TurnBuilder
from midline.basics.jsonio import Json
from midline.formats.gemini.address import counting, path
from midline.formats.gemini.encode import encode_body, encode_round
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
        from midline.formats.gemini.decode import decode

        return decode(body, turn)

    def assembler(self, turn: TurnBuilder) -> Assembler:
        from midline.formats.gemini.stream import GeminiAssembler

        return GeminiAssembler(turn)

    def usage(self, counts: Any) -> Usage:
        from midline.formats.gemini.usage import usage_of

        return usage_of(counts)

    def recognises(self, body: Json) -> bool:
        from midline.formats.gemini.read import recognises

        return recognises(body)

    def read(self, body: Json, reading: Reading) -> None:
        from midline.formats.gemini.read import read

        read(body, reading)

    def front(self) -> Front:
        from midline.formats.gemini.front import GeminiFront

        return GeminiFront()

    def prompt(self, body: Json, profile: Profile) -> Prompt:
        from midline.formats.gemini.prompt import prompt_of

        return prompt_of(body, profile)
