"""OpenAI Chat Completions, and the dialects of it that other providers speak."""

from typing import Any

from midline.adapters import Adapter, Assembler, Draft, Front, Prompt, Reading, Round, TurnBuilder
from midline.adapters.chat.encode import encode_body, encode_round
from midline.basics.jsonio import Json
from midline.ir import Assistant, Usage
from midline.targets import Profile


class ChatAdapter(Adapter):
    """OpenAI Chat Completions, and the dialects of it that other providers speak."""

    api = "chat"
    provider = "openai"

    def path(self, draft: Draft) -> str:
        return "/chat/completions"

    def encode_round(self, round: Round) -> list[Json]:
        return encode_round(round)

    def encode_body(self, draft: Draft) -> Json:
        return encode_body(draft)

    def decode(self, body: Any, turn: TurnBuilder) -> Assistant:
        from midline.adapters.chat.decode import decode

        return decode(body, turn)

    def assembler(self, turn: TurnBuilder) -> Assembler:
        from midline.adapters.chat.stream import ChatAssembler

        return ChatAssembler(turn)

    def usage(self, counts: Any) -> Usage:
        from midline.adapters.chat.usage import usage_of

        return usage_of(counts)

    def recognises(self, body: Json) -> bool:
        from midline.adapters.chat.read import recognises

        return recognises(body)

    def read(self, body: Json, reading: Reading) -> None:
        from midline.adapters.chat.read import read

        read(body, reading)

    def front(self) -> Front:
        from midline.adapters.chat.front import ChatFront

        return ChatFront()

    def prompt(self, body: Json, profile: Profile) -> Prompt:
        from midline.adapters.chat.prompt import prompt_of

        return prompt_of(body, profile)
