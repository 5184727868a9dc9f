"""An agent for long tasks, with the tools of any MCP server. It needs the `mcp` package.

python examples/agent.py anthropic/claude-sonnet-5-6 --server "uvx mcp-server-git" --name release

Ctrl-C interrupts a turn or a tool, and Ctrl-D ends. Run it again with the same name to resume: an empty line
then goes on with the task. The model runs the server's tools without asking, so choose the server with care.
"""

import argparse
import base64
import json
import shlex
from collections.abc import Callable

from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import CallToolResult

import midline
from midline import Image, Message, Request, System, TextDelta, Tool, ToolCall, ToolResult, User
from midline.middlewares import Summarize

CallTool = Callable[[str, dict], CallToolResult]


class Conversation:
    """A history that is saved as it grows. It stays whole: summaries are recorded on its turns."""

    def __init__(self, path: str, name: str) -> None:
        self._store, self._name = midline.SQLiteStore(path), name
        self.history = self._store.load(name)
        if not self.history:
            self.add(System("Use the tools to do what the user asks. Say briefly what you did."))

    def add(self, message: Message) -> None:
        self._store.append(self._name, [message], after=len(self.history))
        self.history.append(message)


def result_of(call: ToolCall, call_tool: CallTool) -> ToolResult:
    try:
        result = call_tool(call.name, json.loads(call.arguments))
    except (MCPError, ValueError) as error:
        return ToolResult(call.id, str(error), is_error=True)
    parts = [
        Image(base64.b64decode(block.data), block.mime_type)
        if block.type == "image"
        else getattr(block, "text", None) or block.model_dump_json()
        for block in result.content
    ]
    return ToolResult(call.id, parts, is_error=bool(result.is_error))


def show(text: str, end: str = "") -> None:
    """A model's text must not drive the terminal."""
    print("".join(char for char in text if char.isprintable() or char in "\n\t"), end=end, flush=True)


def work(pipeline: midline.Pipeline, start: Request, conversation: Conversation, call_tool: CallTool) -> None:
    """Call the model and run its tools until it has answered."""
    while True:
        stream = pipeline.stream(start.replace(messages=conversation.history))
        try:
            with stream:
                for event in stream:
                    if isinstance(event, TextDelta):
                        show(event.text)
        finally:  # after Ctrl-C or a broken connection, what has come is kept, with its reasoning
            if turn := stream.partial:
                conversation.add(turn)
        usage, news = stream.reply.usage, {note.code for note in stream.reply.notes if note.is_new}
        show(f"\n  [{usage.context_tokens:,} tokens, {usage.cache_read_tokens:,} cached] ")
        show(" ".join(sorted(news)), end="\n")
        for call in stream.reply.tool_calls:  # one that is left unanswered is later sent as interrupted
            show(f"  {call.name} {call.arguments[:80]}\n")
            conversation.add(result_of(call, call_tool))
        if not stream.reply.tool_calls:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="provider/model")
    parser.add_argument("--server", required=True, help="the command of an MCP server")
    parser.add_argument("--name", default="main", help="the conversation to begin or resume")
    parser.add_argument("--store", default="conversations.db")
    parser.add_argument("--budget", type=int, default=100_000, help="in tokens, for a request's prompt")
    parser.add_argument("--max-tokens", type=int, help="for a reply")
    options = parser.parse_args()

    pipeline = midline.standard(Summarize(options.budget))
    conversation = Conversation(options.store, options.name)
    command, *arguments = shlex.split(options.server)
    client = Client(StdioServerParameters(command=command, args=arguments))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client) as server:
        while True:
            try:
                if line := input("> ").strip():
                    conversation.add(User(line))
            except (EOFError, KeyboardInterrupt):
                return
            # The server's tools may change. Where the model takes that, it costs no cache.
            listed = portal.call(server.list_tools).tools
            tools = [Tool(tool.name, tool.description or "", tool.input_schema) for tool in listed]
            start = Request(options.model, [], tools=tools, max_tokens=options.max_tokens)
            try:
                work(pipeline, start, conversation, lambda *call: portal.call(server.call_tool, *call))
            except KeyboardInterrupt:
                show("\n  [interrupted]\n")
            except midline.MidlineError as error:
                show(f"\n  [{error}]\n")


if __name__ == "__main__":
    main()
