"""An agent loop. You own the loop, the tools and the history; midline owns each request.

python examples/tool_loop.py                                # a simulated provider: no key, no network
python examples/tool_loop.py anthropic/claude-sonnet-5-6    # needs ANTHROPIC_API_KEY
python examples/tool_loop.py llamacpp/smol                  # a local server
"""

import sys
from datetime import datetime

from pydantic import BaseModel, ValidationError

import midline
from midline import Message, Request, System, TextDelta, Tool, ToolCall, ToolResult, User
from midline.middlewares import AmbientContext
from midline.testing import Call, FakeProvider, Say, connect

FILES = {"build.log": "error: no module named 'yaml'"}


class Read(BaseModel):
    path: str


def run(call: ToolCall) -> ToolResult:
    try:
        return ToolResult(call.id, FILES[Read.model_validate_json(call.arguments).path])
    except (ValidationError, KeyError):
        return ToolResult(call.id, f"Give one of these paths: {', '.join(FILES)}.", is_error=True)


def main(target: str | None = None) -> None:
    pipeline = midline.standard(AmbientContext(time=lambda: f"{datetime.now():%H:%M:%S}"))
    if target is None:
        look = Say(
            "I will read the log.", reasoning="It will say.", calls=[Call("read", {"path": "build.log"})]
        )
        pipeline = connect(pipeline, FakeProvider([look, "PyYAML is not installed."]))

    tools = [Tool("read", "Read a file.", Read)]
    history: list[Message] = [System("You maintain this repository."), User("Why does the build fail?")]
    for _ in range(5):
        request = Request(target or "anthropic/claude-sonnet-5-6", history, tools=tools, max_tokens=200)
        with pipeline.stream(request) as stream:
            for event in stream:
                if isinstance(event, TextDelta):
                    print(event.text, end="", flush=True)
        reply = stream.reply
        print(f"\n  [{reply.usage.input_tokens} tokens in, {reply.usage.cache_read_tokens} from the cache]")
        history += [reply, *map(run, reply.tool_calls)]
        if not reply.tool_calls:
            break


if __name__ == "__main__":
    main(*sys.argv[1:])
