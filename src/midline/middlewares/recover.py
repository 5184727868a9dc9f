from midline.errors import StateRejected
from midline.ir import Assistant, Request
from midline.pipeline import CallNext, Middleware


class Recover(Middleware):
    """When a provider refuses replayed state, tries once more without it, and records that on the reply.

    All earlier state goes, because providers do not reliably say which turn they refused.
    """

    stage = "call"
    needs_loop = False

    async def around(self, request: Request, call_next: CallNext) -> Assistant:
        refused: set[str] = request.once(Recover, set)  # so that an outer retry does not offer it again
        try:
            reply = await call_next(
                request.with_context(refused_scopes=frozenset(refused)) if refused else request
            )
        except StateRejected as error:
            sent = call_next.wire
            if (
                error.delivered
                or sent is None
                or not any(map(sent.request.releases, range(len(sent.request.messages))))
            ):
                raise
            refused.add(sent.request.target.scope)
            reply = await call_next(request.with_context(refused_scopes=frozenset(refused)))
        if refused and call_next.wire and call_next.wire.request.target.scope in refused:
            reply = reply.after_refusal(call_next.wire.request.target.scope)
            return reply.with_note(
                "state.recovered", "The provider refused state, so it was left out for good."
            )
        return reply
