"""What travels with a request through one call, besides what the caller asked for."""

from collections.abc import Hashable, Mapping
from typing import Any, TypedDict, Unpack

from midline.ir.history import Message
from midline.sensitive.secret import Secret


class ContextFields(TypedDict, total=False):
    """The keywords of `Context.replace`."""

    original_messages: tuple[Message, ...] | None
    withheld: frozenset[int] | None
    parts_withheld_before: int
    refused_scopes: frozenset[str]
    refused_parts: frozenset[str]
    secrets: tuple[Secret, ...]
    kept: Mapping[Hashable, Any]
    once: dict[Hashable, Any] | None
    middlewares: tuple[object, ...]
    is_aside: bool
    settled_turns: int | None
    callable_tools: tuple[str, ...] | None


class Context:
    """The same for every middleware, as `request.context`. Change it with `request.with_context(...)`.

    It is deliberately not an attrs class, so that `repr` and generic serialisers cannot see inside.
    """

    __slots__ = (
        "callable_tools",
        "is_aside",
        "kept",
        "middlewares",
        "once",
        "original_messages",
        "parts_withheld_before",
        "refused_parts",
        "refused_scopes",
        "secrets",
        "settled_turns",
        "withheld",
    )

    def __init__(
        self,
        *,
        original_messages: tuple[Message, ...] | None = None,
        withheld: frozenset[int] | None = None,
        parts_withheld_before: int = 0,
        refused_scopes: frozenset[str] = frozenset(),
        refused_parts: frozenset[str] = frozenset(),
        secrets: tuple[Secret, ...] = (),
        kept: Mapping[Hashable, Any] | None = None,
        once: dict[Hashable, Any] | None = None,
        middlewares: tuple[object, ...] = (),
    ) -> None:
        self.original_messages = original_messages
        """The history as the caller gave it. `None` outside a pipeline."""
        self.withheld = withheld
        """The positions of the turns whose state is not sent. `None`, before the `replay` stage, is all."""
        self.parts_withheld_before = parts_withheld_before
        """Before this position, the ciphertext inside parts is not sent either."""
        self.refused_scopes = refused_scopes
        """The scopes that have refused this call's turns' state, and are sent none."""
        self.refused_parts = refused_parts
        """Those of them that have also refused the ciphertext inside parts."""
        self.secrets = secrets
        """Values that diagnostics about this request must hide."""
        self.kept = kept or {}
        """The values behind `request.kept`."""
        self.once = once
        """The values behind `request.once`, which all attempts share. `None` outside a pipeline."""
        self.middlewares = middlewares
        """All of the pipeline's, for one that works together with others."""
        self.is_aside = False
        """Whether a middleware makes this call for itself, as for a summary."""
        self.settled_turns: int | None = None
        """How many turns follow the latest one that answered the same request as stands before it now."""
        self.callable_tools: tuple[str, ...] | None = None
        """The names of the functions that may be called, if changes in the history differ from `tools`."""

    def replace(self, **changes: Unpack[ContextFields]) -> "Context":
        """A copy with these fields changed."""
        copy = object.__new__(Context)
        copy.original_messages, copy.withheld = self.original_messages, self.withheld
        copy.refused_scopes, copy.secrets = self.refused_scopes, self.secrets
        copy.parts_withheld_before, copy.refused_parts = self.parts_withheld_before, self.refused_parts
        copy.kept, copy.once, copy.middlewares = self.kept, self.once, self.middlewares
        copy.is_aside, copy.settled_turns = self.is_aside, self.settled_turns
        copy.callable_tools = self.callable_tools
        for name, value in changes.items():
            setattr(copy, name, value)
        return copy
