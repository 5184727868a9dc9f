"""An agent's history. Each step is a turn with reasoning, state and a tool call, and then the result."""

import base64
import random
from typing import NamedTuple

MODELS = {"anthropic": "claude-sonnet-5-6", "responses": "gpt-5.6"}
SYSTEM = "You maintain this repository."
QUESTION = "Why does the build fail?"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
STATE_MARK = "StAtE0"
DELTAS, SLOW_DELTAS = 2000, 500


class Step(NamedTuple):
    number: int
    reasoning: str
    state: str
    call_id: str
    path: str
    result: str

    @property
    def arguments(self) -> str:
        return f'{{"path":"{self.path}"}}'

    def blocks(self) -> list[dict]:
        return [
            {"type": "thinking", "thinking": self.reasoning, "signature": self.state},
            {"type": "tool_use", "id": self.call_id, "name": "read", "input": {"path": self.path}},
        ]

    def items(self) -> list[dict]:
        summary = [{"type": "summary_text", "text": self.reasoning}]
        call = {"call_id": self.call_id, "name": "read", "arguments": self.arguments, "status": "completed"}
        return [
            {
                "type": "reasoning",
                "id": f"rs_{self.number}",
                "summary": summary,
                "encrypted_content": self.state,
            },
            {"type": "function_call", "id": f"fc_{self.number}", **call},
        ]


def step(number: int) -> Step:
    """100 characters of reasoning, 1 KB of state, and 1.6 KB of source code as the result."""
    state = STATE_MARK + base64.b64encode(random.Random(number).randbytes(768)).decode()[len(STATE_MARK) :]
    reasoning = f"Step {number}: the last result narrows it down, so I will read the next module. " * 2
    function = (
        'def check_{0}(value):\n    """Whether the value is within limits."""\n    return value < {0}\n\n'
    )
    result = "".join(function.format(number + line) for line in range(20))
    return Step(number, reasoning[:100], state, f"call_{number}", f"src/module_{number}.py", result[:1600])


def reply_body(api: str, number: int) -> dict:
    usage = {"input_tokens": 100, "output_tokens": 10}
    if api == "anthropic":
        fixed = {"id": "msg_1", "type": "message", "role": "assistant", "stop_reason": "tool_use"}
        return {**fixed, "model": MODELS[api], "content": step(number).blocks(), "usage": usage}
    usage |= {
        "total_tokens": 110,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 5},
    }
    fixed = {"id": "resp_1", "object": "response", "created_at": 1, "status": "completed", "tools": []}
    fixed |= {"parallel_tool_calls": True, "tool_choice": "auto"}
    return {**fixed, "model": MODELS[api], "output": step(number).items(), "usage": usage}


def agent_fields(api: str) -> dict:
    """What an agent sends besides its history: a system prompt of 6 KB, and 20 tools of 1 KB."""
    rules = "".join(
        f"Rule {n}: read a file before you change it, and run the tests after.\n" for n in range(90)
    )
    tools = []
    for name in "read", *(f"tool_{n}" for n in range(19)):
        about = f"What {name} is to work on. Leave it out to use the value of the last call."
        properties = {
            "path": {"type": "string", "description": about},
            "mode": {"type": "string", "enum": ["quick", "full"], "description": about},
            "lines": {"type": "array", "items": {"type": "integer", "minimum": 1}, "description": about},
            "options": {"type": "object", "properties": {"force": {"type": "boolean"}}, "description": about},
        }
        tool = {
            "name": name,
            "description": f"Use {name} when the task calls for it, and not otherwise. " * 6,
        }
        schema = SCHEMA | {"properties": properties}
        tools.append(
            tool
            | ({"input_schema": schema} if api == "anthropic" else {"type": "function", "parameters": schema})
        )
    return {"tools": tools, "system" if api == "anthropic" else "instructions": rules}
