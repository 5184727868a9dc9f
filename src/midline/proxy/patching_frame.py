"""Patching the frame of a client's body: the system prompt, the tools and the settings around its rounds."""

from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from midline.adapters import Adapter, Draft, Front
from midline.adapters.base.adapter import body_of
from midline.adapters.base.encoding.history import system_prompt
from midline.adapters.base.encoding.placing import Encoding, wire_json
from midline.adapters.base.encoding.settings import fit_settings
from midline.basics import jsonio
from midline.basics.jsonio import Json, without
from midline.ir import Ambient, Note, Request, Tool, User, leading_system, round_start, variant
from midline.ir.tools import in_order
from midline.proxy.bodies import Bytes, Raw, parsed
from midline.proxy.histories import PASSED_FIELDS, History
from midline.proxy.merging import key_in, merged_entries, strings_gone
from midline.proxy.patching_tools import reordered
from midline.targets import Target

_OF_THE_REPLY = ("max_tokens", "temperature", "top_p", "stop")
_SETTINGS = (*_OF_THE_REPLY, "reasoning", "tool_choice", "parallel_tool_calls")
_settings_of = attrgetter(*_SETTINGS, "output", "tools", "context.callable_tools", "extra_body", "extras")


class Asking(NamedTuple):
    """How a client's body is to be sent, apart from what the middlewares do to it."""

    history_field: str
    is_stream: bool
    """Whether the client asked for a stream."""
    more_fields: Callable[[Json, bool], Json]
    """Given a body's fields and whether it is streamed, those that ask for what the pipeline needs."""
    is_a_call: bool
    """False for a request that has a prompt and no reply, such as a count."""
    is_mended: bool
    """Whether the provider has refused the body, which is then fitted to the model."""


class PatchedFrame(NamedTuple):
    """What has changed around the rounds."""

    fields: dict[str, Bytes | None]
    """`None` is for a field that is gone."""
    head: list[Bytes] | None
    """The history's entries that hold the system prompt, if those have changed."""
    features: Collection[str]
    notes: Sequence[Note] = ()


class _EncodedFrame(NamedTuple):
    """The body around the rounds, as the encoder writes it."""

    fields: dict[str, bytes]
    features: set[str]
    notes: list[Note]


def patched_frame(
    history: History, asking: Asking, adapter: Adapter, request: Request, stream: bool, features: set[str]
) -> PatchedFrame:
    """The changes that `request` needs. `features` are those of its changed rounds."""
    body, given = history.body, history.request
    if not asking.is_a_call:
        request = request.replace(**{name: getattr(given, name) for name in _OF_THE_REPLY})
    # Most requests of a conversation have the same frame, and the pipeline does the same to it.
    conditions = (
        [field for field in body.raw.items() if field[0] != asking.history_field],
        body.entries[: history.rounds[0].start],
        (stream, asking.is_stream, asking.is_mended, asking.is_a_call, features),
        _framed_by(request),
    )
    is_fitted = asking.is_mended or not history.can_pass
    # One that is written whole can also depend on the last turn, as Anthropic's container does.
    if history.patched_frame[0] != conditions or is_fitted:
        frame = _FramePatch(history, asking, adapter, is_fitted).changes(request, stream, features)
        if asking.is_stream and not stream and "stream_options" in body.raw:
            frame.fields["stream_options"] = None
        fields = body.fields | {name: value and parsed(value) for name, value in frame.fields.items()}
        frame.fields.update((name, jsonio.dump(v)) for name, v in asking.more_fields(fields, stream).items())
        history.patched_frame = conditions, frame
    known: PatchedFrame = history.patched_frame[1]
    return known


def _framed_by(request: Request) -> object:
    """All of a request that its frame is encoded from."""
    messages = request.messages
    has_instructions = request.target.profile.trusted_slot == "instructions"
    latest = messages[round_start(messages, len(messages)) :] if has_instructions else ()
    ambient = [part for message in latest for part in message.parts if type(part) is Ambient]
    return messages[: leading_system(messages)], ambient, _settings_of(request)


class _FramePatch(NamedTuple):
    """Encodes a frame as it was read and as the middlewares left it, and merges the difference."""

    history: History
    asking: Asking
    adapter: Adapter
    is_fitted: bool
    """Whether the encoder's own frame is sent, if fitting changes anything in it."""

    def changes(self, request: Request, stream: bool, features: set[str]) -> PatchedFrame:
        asking, given = self.asking, self.history.request
        if self.is_fitted and (whole := self._encoded(request, stream, features)).notes:
            return self._replaced(whole)
        if not features and stream == asking.is_stream and _framed_by(request) == _framed_by(given):
            return PatchedFrame({}, None, features)

        # The client's tools are first put in their new order, so that each is merged with itself.
        tools, own_tools = in_order(given.tools, [tool.name for tool in request.tools]), None
        if tools is not given.tools:
            own_tools = reordered(self.history.body.raw["tools"], given.tools, tools)
            given = given.replace(tools=tools) if own_tools else given

        target = _lenient(given)
        # What a middleware has changed is compared with the client's own value, which fitting could hide.
        unfitted = {
            name: own for name in _SETTINGS if (own := getattr(given, name)) != getattr(request, name)
        }
        base = self._encoded(given.replace(target=target), asking.is_stream, (), **unfitted)
        new = self._encoded(request.replace(target=target), stream, features)
        prompts = (each.messages[: leading_system(each.messages)] for each in (given, request))
        fields, head = self._merged(base.fields, new.fields, strings_gone(*prompts), own_tools)
        notes = [note for note in new.notes if note not in base.notes]
        return PatchedFrame(fields, head, features | (new.features - base.features), notes)

    def _encoded(
        self, request: Request, stream: bool, features: Collection[str], **unfitted: Any
    ) -> _EncodedFrame:
        encoding = variant(Encoding(self.adapter.encode_round, request.target.route))
        system, of_system = system_prompt(request.messages, encoding)
        notes, history_field = list(of_system), self.asking.history_field
        draft = Draft(fit_settings(request, notes).replace(**unfitted), system, stream, set(features), notes)
        body, _ = body_of(self.adapter, draft)
        body[history_field] = body[history_field][:-1]  # without `HISTORY`
        fields = {name: wire_json(value, notes) for name, value in body.items()}
        return _EncodedFrame(fields, draft.features, notes)

    def _replaced(self, frame: _EncodedFrame) -> PatchedFrame:
        """The encoder's own frame in the place of the client's."""
        raw, history_field = self.history.body.raw, self.asking.history_field
        kept = {*PASSED_FIELDS, "model", "stream_options", history_field}
        if not self.asking.is_a_call:  # it must not gain what the encoder adds to every call
            kept.update(self._encoded(Request(self.history.request.target, [User("?")]), False, ()).fields)
        fields = {name: frame.fields.get(name) for name in (*raw, *frame.fields) if name not in kept}
        head = frame.fields[history_field][1:-1]
        return PatchedFrame({**fields}, [head] if head else [], frame.features, frame.notes)

    def _merged(
        self, base: dict[str, bytes], new: dict[str, bytes], gone: Collection[str], tools: Raw | None
    ) -> tuple[dict[str, Bytes | None], list[Bytes] | None]:
        """The fields that have changed, and any new entries for the system prompt.

        `tools` are the client's, if they have been put in another order.
        """
        body, head = self.history.body, None
        fields: dict[str, Bytes | None] = {"tools": tools} if tools else {}
        for name in {**base, **new}:
            was, now, own = base.get(name), new.get(name), key_in(body.raw, name)
            if was == now and not (gone and name.startswith("system")):
                continue
            if name == self.asking.history_field:
                theirs = body.entries[: self.history.rounds[0].start]
                head = merged_entries(theirs, jsonio.parse(was or b""), jsonio.parse(now or b""), gone)
            elif name.startswith("system") and not now:
                fields[own] = None
            elif own in body.raw and ((was and now) or _is_part_of(was or b"{}", body.fields.get(own), now)):
                before, after = ([jsonio.parse(each or b"{}")] for each in (was, now))
                (value,) = merged_entries(
                    [tools if tools and own == "tools" else body.raw[own]], before, after, gone
                )
                fields[own] = value if now or value != b"{}" else None
            else:
                fields[own] = now
        return fields, head


def _lenient(given: Request) -> Target:
    """The client's target, with no rule against the kinds of tools that the client has."""
    target, rules = given.target, {"function_tools": "always", "tools_with_reasoning": True}
    has_both_kinds = len({type(tool) is Tool for tool in given.tools}) > 1
    if has_both_kinds and target.profile.provider_tools_with_functions == "never":
        rules["provider_tools_with_functions"] = "always"
    profile = target.profile.replace(**rules)
    return target if profile == target.profile else target.replace(profile=profile)


def with_settings_that_hold(request: Request, given: Request, front: Front) -> Request:
    """The request without the client's own spelling of a setting that a middleware has changed."""
    changed = [
        name for name in ("reasoning", "tool_choice") if getattr(request, name) != getattr(given, name)
    ]
    if "reasoning" in changed and request.reasoning in (None, 0, "none"):
        changed.append("no reasoning")
    paths = [path for name in changed for path in front.setting_fields.get(name, ())]
    return request.replace(extra_body=without(request.extra_body.thaw(), *paths)) if paths else request


def _is_part_of(base: bytes, theirs: object, new: bytes | None) -> bool:
    """Whether a field that the encoder adds or removes is an object in which the client has more besides."""
    if not (isinstance(theirs, dict) and base.startswith(b"{") and (new or b"{").startswith(b"{")):
        return False
    return all(theirs.get(key_in(theirs, key)) == value for key, value in jsonio.parse(base).items())
