from midline.ir import Assistant, Request
from midline.middlewares.validate_carriers import ValidateCarriers, Verdicts
from midline.pipeline import Middleware


class RestoreReplay(Middleware):
    """Releases the state that `ValidateCarriers` passed, and binds each reply to what was sent before it."""

    stage = "replay"
    after = (ValidateCarriers,)
    filters = False

    def on_request(self, request: Request) -> Request:
        verdicts: Verdicts | None = request.kept(ValidateCarriers)
        if verdicts is None:
            return request
        return request.with_context(
            withheld=verdicts.withheld,
            parts_withheld_before=verdicts.parts_withheld_before,
            settled_turns=verdicts.settled_turns,
        ).with_notes(verdicts.notes)

    def on_reply(self, reply: Assistant, request: Request) -> Assistant:
        verdicts: Verdicts | None = request.kept(ValidateCarriers)
        if verdicts is None or reply.state is None:
            return reply
        return reply.replace(state=reply.state.replace(prefix=verdicts.prefix))
