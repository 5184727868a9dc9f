from midline.errors import StateRejected
from midline.ir import Assistant, Request
from midline.pipeline import CallNext, Middleware


class Recover(Middleware):
    """When a provider refuses replayed state, tries again without it, and records that on the reply.

    All earlier turns' state goes, because providers do not reliably say which turn they refused. The
    ciphertext inside parts, such as a summary's, is content: it goes only if that is refused as well.
    """

    needs_loop = False

    async def around(self, request: Request, call_next: CallNext) -> Assistant:
        # By scope, whether it refused parts too. Kept so that an outer retry does not offer them again.
        refused: dict[str, bool] = request.once(Recover, dict)
        while True:
            try:
                reply = await call_next(_without(refused, request))
                break
            except StateRejected as error:
                if error.delivered or call_next.wire is None:
                    raise
                sent = call_next.wire.request
                scope = sent.target.scope
                if scope not in refused and any(map(sent.releases, range(len(sent.messages)))):
                    refused[scope] = False
                elif not refused.get(scope) and _sends_ciphertext_in_parts(sent):
                    refused[scope] = True
                else:
                    raise
        if refused and call_next.wire and (scope := call_next.wire.request.target.scope) in refused:
            why = "The provider refused state, so it was left out for good."
            return reply.after_refusal(scope, of_parts=refused[scope]).with_note("state.recovered", why)
        return reply


def _without(refused: dict[str, bool], request: Request) -> Request:
    if not refused:
        return request
    return request.with_context(
        refused_scopes=frozenset(refused), refused_parts=frozenset(filter(refused.get, refused))
    )


def _sends_ciphertext_in_parts(request: Request) -> bool:
    messages = request.messages[request.context.parts_withheld_before :]
    states = (state for message in messages for part in message.parts for state in part.sealed())
    return any(request.target.reads(state.scope) for state in states)
