"""A simulation: one task of many tool calls on the fake provider, at equal budgets, beside peers.

midline reloads its history every 25 steps, and gets a second user message midway. All get a summary of the
same length. A bill is for input alone, in uncached tokens. Usage: long_task.py [STEPS [MODEL...]]
"""

import os
import sys
from itertools import pairwise

from attrs import evolve

import midline
from midline import Request, System, Tool, ToolResult, User
from midline.middlewares import ClearResults, Summarize, Trim
from midline.testing import Call, FakeProvider, Say

os.environ |= {"LANGSMITH_TRACING": "false", "PYDANTIC_AI_NO_BANNER": "1"}

STEPS, BUDGET = int(sys.argv[1]) if sys.argv[1:] else 1000, 30_000
RULES = "Read a module and its tests before you change it. " * 160
TASK, STEERING = "Find out why the build fails.", "Update the docs too."
SUMMARY = "A summary of a conversation of 30000 tokens."  # as long as the fake's own compaction
CLAUDE, OLDER_CLAUDE, GPT, GEMINI = (
    "claude-sonnet-5-6",
    "claude-sonnet-4-6",
    "gpt-6.2-sol",
    "gemini-3.5-flash",
)
PROVIDERS = {CLAUDE: "anthropic", OLDER_CLAUDE: "anthropic", GPT: "openai", GEMINI: "gemini"}


def read(number: int) -> str:
    """Read a module."""
    return f"def check_{number}(value): return value\n" * 60


class Run:
    def __init__(self) -> None:
        self.steps, self.summaries, self.seen, self.has_task = 0, [], [], True
        self.fake = FakeProvider(self._answer)

    def _answer(self, body):
        self.collect()
        last = str((body.get("messages") or body.get("input") or body["contents"])[-1])
        if "write nothing but the summary" in last or not body.get("tools"):
            self.summaries.append(len(self.seen))
            return Say(SUMMARY)
        self.steps += 1
        calls = [Call("read", {"number": self.steps})] * (self.steps <= STEPS)
        return Say("Next.", reasoning="The next module may tell me more about it.", calls=calls)

    def collect(self) -> None:
        while self.fake.exchanges:
            exchange = self.fake.exchanges.pop(0)
            self.has_task &= TASK.encode() in exchange.content or len(self.seen) in self.summaries
            self.seen.append(evolve(exchange, content=b"", body={}))


def ours(kind):
    def run(model, url):
        target = midline.Target(f"{PROVIDERS[model]}/{model}", base_url=url, api_key="none")
        pipeline, tools = midline.standard(kind(BUDGET)), [Tool.from_function(read)]
        history = [System(RULES), User(TASK)]
        for step in range(1, STEPS + 2):
            history = midline.loads(midline.dumps(history)) if step % 25 == 0 else history
            history += [User(STEERING)] * (step == STEPS // 2)
            reply = pipeline.call(Request(target, history, tools=tools))
            history += reply, *(ToolResult(call.id, read(step)) for call in reply.tool_calls)

    return run


def langchain(summarises):
    def run(model, url):
        from langchain.agents import create_agent, middleware
        from langchain_anthropic import ChatAnthropic
        from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
        from langchain_openai import ChatOpenAI

        if PROVIDERS[model] == "anthropic":
            chat = ChatAnthropic(model=model, base_url=url, api_key="none", max_retries=0)
        else:
            stateless = {
                "use_responses_api": True,
                "store": False,
                "include": ["reasoning.encrypted_content"],
            }
            chat = ChatOpenAI(model=model, base_url=url, api_key="none", max_retries=0, **stateless)
        # By default it summarises at most 4,000 tokens that begin with a user message, which here is nothing.
        shorten = (
            middleware.SummarizationMiddleware(
                chat, trigger=("tokens", BUDGET), trim_tokens_to_summarize=None
            )
            if summarises
            else middleware.ContextEditingMiddleware(edits=[middleware.ClearToolUsesEdit(trigger=BUDGET)])
        )
        caching = AnthropicPromptCachingMiddleware(unsupported_model_behavior="ignore")
        agent = create_agent(chat, [read], system_prompt=RULES, middleware=[shorten, caching])
        agent.invoke({"messages": [{"role": "user", "content": TASK}]}, {"recursion_limit": 10 * STEPS})

    return run


def pydantic_ai(model, url):
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.anthropic import AnthropicCompaction, AnthropicModel
    from pydantic_ai.models.openai import OpenAICompaction, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if PROVIDERS[model] == "anthropic":
        chat = AnthropicModel(model, provider=AnthropicProvider(base_url=url, api_key="none"))
        compaction, settings = AnthropicCompaction(token_threshold=BUDGET), {"anthropic_cache": True}
        settings["anthropic_cache_instructions"] = True
    else:
        chat = OpenAIResponsesModel(model, provider=OpenAIProvider(base_url=url, api_key="none"))
        compaction, settings = OpenAICompaction(token_threshold=BUDGET), {"openai_store": False}
    agent = Agent(chat, instructions=RULES, tools=[read], capabilities=[compaction], model_settings=settings)
    agent.run_sync(TASK, usage_limits=UsageLimits(request_limit=None))


OURS = {f"midline `{kind.__name__}`": ours(kind) for kind in (Trim, ClearResults, Summarize)}
PEERS = {
    "LangChain, clearing": langchain(False),
    "LangChain, summarising": langchain(True),
    "pydantic-ai, compaction": pydantic_ai,
}


def row(model, name, client) -> str:
    run = Run()
    with run.fake.serve() as url:
        try:
            client(model, url)
        except Exception:
            run.collect()
            if not run.seen or not run.seen[-1].error:
                raise
            return f"| `{model}` | {name} | Refused at step {run.steps + 1}: {run.seen[-1].error[-48:]} |"
    run.collect()
    bills = [bill for e in run.seen for bill in (e.bill, e.bill_after_compaction) if bill]
    steps = [e for number, e in enumerate(run.seen) if e.bill and number not in run.summaries]
    losses = sum(later.reasoning_kept <= earlier.reasoning_kept for earlier, later in pairwise(steps))
    cells = [
        f"{sum(bill.cost for bill in bills) / 1e6:.2f}",
        f"{sum(bill.read for bill in bills) / sum(bill.total for bill in bills):.1%}",
        f"{max(bill.total for bill in bills):,}",
        sum(bool(exchange.error) for exchange in run.seen),
        losses,
        len(run.summaries) + sum(bool(exchange.bill_after_compaction) for exchange in run.seen),
        "yes" if run.has_task else "no",
    ]
    return f"| `{model}` | {name} | {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    print("| Model | Client | Bill | Read | Longest | Refused | Reasoning lost | Summaries | Task as typed |")
    print("|---" * 9 + "|")
    for model in sys.argv[2:] or PROVIDERS:
        for name, client in (OURS | (PEERS if model != GEMINI else {})).items():
            print(row(model, name, client), flush=True)
