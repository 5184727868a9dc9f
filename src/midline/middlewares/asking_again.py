"""Asking a model again after a middleware has refused its turn. `CheckOutput` and `ApproveCalls` do that.

The refused turn and the reason are added to the history, as if the conversation had gone on. The reply that
is accepted carries them as its `drafts`, and every pipeline sends those before it from then on. So each
request only appends to the one before it, and the cache and the reasoning hold.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from midline.errors import ConfigurationError
from midline.ir import Assistant, Note, Request, ToolResult, Usage, User, Workings
from midline.middlewares.append_changes import AppendChanges
from midline.middlewares.journal import Journal
from midline.middlewares.recover import Recover
from midline.middlewares.retry import Retry
from midline.middlewares.trace import Trace
from midline.middlewares.window.middlewares import KeepsInWindow
from midline.pipeline import CallNext, Middleware
from midline.toolkit import without_drafts


class Refusal(NamedTuple):
    """What the model is told of a turn that is refused, and what the caller is."""

    answers: Sequence[User | ToolResult]
    notes: Sequence[Note]


class AsksAgain(Middleware, ABC):
    """The base of a middleware that may refuse a turn, and have the model write another."""

    wraps = (KeepsInWindow, AppendChanges, Retry, Recover, Journal, Trace)  # to them, each is a new request
    needs_loop = False

    def __init__(self, attempts: int) -> None:
        if type(attempts) is not int or attempts < 1:
            raise ConfigurationError(f"{type(self).__name__} needs at least 1 attempt.")
        self._attempts = attempts

    @abstractmethod
    async def _judge(
        self, reply: Assistant, request: Request, call_next: CallNext, *, may_ask_again: bool
    ) -> Assistant | Refusal:
        """The turn that the caller gets or, only if it `may_ask_again`, a refusal."""

    def _has_attempts_left(self, request: Request) -> bool:
        """Whether another request may follow this one."""
        return (request.kept((self, "attempt")) or 1) < self._attempts

    def _is_judged_later(self, request: Request) -> bool:
        """Whether `around` is waiting for this request's reply. It is not for a stream's `partial` turn."""
        return bool(self._under_way(request))

    def _under_way(self, request: Request) -> list[None]:
        """One entry for each run of `around` in this call that has not ended. A hook may race several."""
        return request.once(self, list)

    async def around(self, request: Request, call_next: CallNext) -> Assistant:
        if request.context.is_aside:
            return await call_next(request)
        under_way = self._under_way(request)
        under_way.append(None)
        try:
            return await self._accepted(request, call_next)
        finally:
            under_way.pop()

    async def _accepted(self, request: Request, call_next: CallNext) -> Assistant:
        refused: list[Assistant] = []
        drafts: list[Assistant | User | ToolResult] = []
        while True:
            reply = await call_next(request)
            # A turn that no provider wrote for this call, as from a cache, may hold another call's secrets.
            may_ask_again = self._has_attempts_left(request) and call_next.wire is not None
            verdict = await self._judge(reply, request, call_next, may_ask_again=may_ask_again)
            if isinstance(verdict, Assistant):
                return _with_drafts(verdict, drafts, refused) if refused else verdict
            added = *reply.drafts, without_drafts(reply).as_draft().replace(notes=()), *verdict.answers
            refused.append(reply)
            drafts += added
            position = len(request.messages) + len(reply.drafts)
            request = _continued(request, added).keep((self, "attempt"), len(refused) + 1)
            request = request.with_notes([note.replace(position=position) for note in verdict.notes])


def _continued(request: Request, added: Sequence[Assistant | User | ToolResult]) -> Request:
    """The request as it would have entered the pipeline, had the caller's history ended with `added`."""
    history = *request.original_messages, *added
    request = request.replace(messages=(*request.messages, *added))
    return request.with_context(original_messages=history, workings=Workings.of(history))


def _with_drafts(
    reply: Assistant, drafts: Sequence[Assistant | User | ToolResult], refused: Sequence[Assistant]
) -> Assistant:
    """The accepted reply with its drafts, and with the usage and the notes of the `refused` turns too."""
    spent = (
        turn.usage if turn.model == reply.model else turn.usage.billed_to(turn.model) for turn in refused
    )
    usage = (sum(spent, Usage()) + reply.usage).replace(last_prompt_tokens=reply.usage.context_tokens)
    notes = dict.fromkeys(note for turn in (*refused, reply) for note in turn.notes)
    return reply.replace(drafts=(*drafts, *reply.drafts), usage=usage, notes=notes)
