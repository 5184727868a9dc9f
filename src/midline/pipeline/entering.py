"""Giving a request the context of its call, when it enters a pipeline and when a hook returns a new one."""

from midline.basics.value import wrong_type
from midline.concurrency.lanes import Workload
from midline.ir import Context, Request, Workings
from midline.ir.history import with_drafts

_ALL_AT_ONCE = Workload()


def entered(request: Request, middlewares: tuple[object, ...], *, under_a_client: bool) -> Request:
    """The form in which a request enters a pipeline: with a fresh context, its drafts, and tools by name."""
    if not isinstance(request, Request):
        raise wrong_type("A pipeline's input", "a Request", request, "Write Request(target, messages).")
    # Tools often come from a set or a plugin scan, and any change in their order loses the whole cache.
    # Another client's stay in its order, which its earlier reasoning may be bound to.
    is_sorted = len(request.tools) > 1 and not under_a_client
    tools = sorted(request.tools, key=lambda tool: tool.name) if is_sorted else request.tools
    messages = with_drafts(request.messages)
    context = Context(
        original_messages=messages,
        workings=Workings.of(messages),
        secrets=request.context.secrets,
        kept=request.context.kept if under_a_client else {},  # what the side store has for it
        once={},
        middlewares=middlewares,
    )
    return request.replace(messages=messages, tools=tools, context=context)


def continuing(request: Request, earlier: Request) -> Request:
    """`request` as part of the call that `earlier` belongs to, even if it was built from scratch."""
    own, before = request.context, earlier.context
    if own.once is before.once:
        return request
    context = before.replace(
        withheld=own.withheld, kept={**before.kept, **own.kept}, secrets=before.secrets + own.secrets
    )
    notes = tuple(dict.fromkeys(earlier.notes + request.notes))
    return request.replace(context=context, notes=notes, metadata=request.metadata or earlier.metadata)


def workload_of(request: Request) -> Workload:
    """What runs a call's CPU work. A gateway does that of a large request on a thread."""
    return request.kept(Workload) or _ALL_AT_ONCE
