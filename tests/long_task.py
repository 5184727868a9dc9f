"""An agent that reads files on the fake provider, for as many steps as it is told to."""

import midline
from midline import Request, System, ToolResult, User
from midline.testing import Call, FakeProvider, Say, connect

from support import TOOLS

TASK, STEERING = "Find out why the build fails.", "Update the docs too."
SUMMARY = "Many files were read. " * 40
NEXT = Say("Next.", reasoning="The next file may tell.", calls=[Call("read", {"path": "a.py"})])


def asks_for_summary(body):
    return "write nothing but the summary" in str(
        (body.get("messages") or body.get("input") or body["contents"])[-2:]
    )


class Agent:
    def __init__(self, target, *middlewares, summary=SUMMARY, window=None, rules=700, **options):
        self.summaries = iter(summary) if isinstance(summary, list) else iter(lambda: summary, None)
        self.fake = FakeProvider(self._answer, window=window)
        self.pipeline = connect(midline.standard(*middlewares, **options), self.fake)
        self.target, self.settings = target, {"tools": TOOLS}
        self.history = [System("Rules. " * rules), User(TASK)]
        self.next = NEXT

    def _answer(self, body):
        if not asks_for_summary(body):
            return self.next
        answer = next(self.summaries, SUMMARY)
        return Say(answer, reasoning="So.") if isinstance(answer, str) else answer

    @property
    def request(self):
        return Request(self.target, self.history, **self.settings)

    @property
    def steps(self):
        """The exchanges that were answered, without those for summaries."""
        return [e for e in self.fake.exchanges if e.bill and not asks_for_summary(e.body)]

    @property
    def asked_summaries(self):
        return [e for e in self.fake.exchanges if asks_for_summary(e.body)]

    def step(self, result=None):
        reply = self.pipeline.call(self.request)
        text = f"{len(self.history)} line of text\n" * 110 if result is None else result
        self.history += reply, *(ToolResult(call.id, text) for call in reply.tool_calls)
        return reply

    def run(self, steps):
        return [self.step() for _ in range(steps)]

    def reload(self):
        self.history = midline.loads(midline.dumps(self.history))


def new_codes(noted):
    return [note.code for note in noted.notes if note.is_new]
