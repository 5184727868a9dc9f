"""Reads a reply in the Chat Completions format into a turn, with its usage.

A stream is first folded into the body of a whole reply.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from midline import ir
from midline.adapters.base.decoding.assembler import Assembler
from midline.adapters.base.decoding.charges import count, objects_at, reported_cost, tiers_of, value_at
from midline.adapters.base.decoding.turn import (
    STOP_REASONS,
    Path,
    ReportedFailure,
    TurnBuilder,
    picked,
    plain,
)
from midline.adapters.chat import dialect
from midline.adapters.chat.stream_calls import StreamedCalls
from midline.basics import jsonio
from midline.basics.jsonio import Json, present
from midline.errors import IncompleteStream, MalformedReply
from midline.sensitive.validation import check

REPORTS = (
    *("citations", "search_results", "web_search", "executed_tools"),
    *("moderation", "provider", "service_tier"),
)

_GROQ_TOOLS = {"search": "web_search", "browser_search": "web_search", "python": "container"}


class _Function(TypedDict):
    name: str
    arguments: NotRequired[str | Json | None]


class _Custom(TypedDict):
    name: str
    input: str


class _Call(TypedDict, total=False):
    id: str | None
    function: _Function | None
    custom: _Custom | None


class _Message(TypedDict, total=False):
    content: str | list[Json] | None
    refusal: str | None
    tool_calls: list[_Call] | None
    reasoning_details: list[Json] | None
    annotations: list[Json] | None
    images: list[Json] | None


class _Choice(TypedDict):
    message: _Message
    finish_reason: NotRequired[str | None]


class _Completion(TypedDict):
    choices: Annotated[list[_Choice], Field(min_length=1)]


def decode(body: Any, turn: TurnBuilder) -> ir.Assistant:
    if isinstance(body, dict):
        turn.report_usage(body.get("usage"), usage_of)
        if body.get("error"):
            raise ReportedFailure(body)
    check(_Completion, body, MalformedReply, "The reply is not a chat completion")
    usage = usage_of_reply(body)  # before the items lose their values to the parts
    choice, *others = body["choices"]
    if choice.get("error"):
        raise ReportedFailure(choice["error"])
    upstream = choice.get("native_finish_reason")
    if isinstance(upstream, str) and choice.get("finish_reason") != "content_filter":
        turn.stop_reason(upstream)  # OpenRouter calls a malformed call "stop"
    message, reason = choice["message"], turn.stop_reason(choice.get("finish_reason"))
    if others:
        turn.note("reply.extra_choices", f"Only the first of {len(others) + 1} choices is kept.")

    # Servers refuse their own reply-only fields, such as `annotations`, so only known ones go back.
    item: Json = {"role": "assistant", "content": message.get("content")}
    if not (item["content"] or message.get("tool_calls") or message.get("refusal")):
        item["content"] = ""
    turn.keep(item)
    _add_reasoning(message, item, turn)
    _add_content(message, item, turn)
    _add_citations(message.get("annotations") or [], turn)
    for number, image in enumerate(message.get("images") or ()):
        item.setdefault("images", []).append(
            {"type": "image_url", "image_url": {"url": image["image_url"]["url"]}}
        )
        turn.image(("images", number, "image_url", "url"), None, turn.extras({}, keep=True))
    for call in message.get("tool_calls") or ():
        _add_call(call, item, turn, cut_off=reason == "length")
    item |= _signatures(message, turn)

    reason = "refusal" if message.get("refusal") else reason
    return turn.build(
        reason,
        usage,
        id=body.get("id"),
        model=body.get("model"),
        stop=picked(choice, ["native_finish_reason", "stop_reason"]),
        reports=picked(body | message, REPORTS),
    )


def _add_call(call: Json, item: Json, turn: TurnBuilder, *, cut_off: bool) -> None:
    calls = item.setdefault("tool_calls", [])
    path, call_id = ("tool_calls", len(calls)), dialect.public_id(call.get("id"))
    if custom := call.get("custom"):
        calls.append({"id": call_id, "type": "custom", "custom": {"name": custom["name"], "input": None}})
        arguments, extras = {"input": custom["input"]}, turn.extras({}, keep=True)
        made = ir.ToolCall(call_id, custom["name"], arguments, kind="custom", extras=extras)
        turn.other_call(made, (*path, "id"), (*path, "custom"))
        return
    function = call["function"]
    function = {"name": function["name"], "arguments": function.get("arguments") or ("" if cut_off else "{}")}
    calls.append({"id": call_id, "type": "function", "function": function} | _signatures(call, turn))
    turn.call((*path, "id"), (*path, "function", "name"), (*path, "function", "arguments"))


def _text_paths(entry: Json) -> list[Path]:
    """Where one entry of a reasoning list has readable text."""
    if isinstance(entry.get("summary"), list):
        return [("summary", index, "text") for index in range(len(entry["summary"]))]
    return [
        (key,) for key in ("text", "summary", "thinking") if entry.get(key) and isinstance(entry[key], str)
    ]


def _add_reasoning(message: Json, item: Json, turn: TurnBuilder) -> None:
    readable = False
    for field in dialect.REASONING_LISTS:
        for index, entry in enumerate(message.get(field) or ()):
            item[field] = message[field]
            paths = _text_paths(entry)
            for path in paths:
                turn.reasoning(field, index, *path)
            if not paths:
                turn.reasoning()
            readable |= bool(paths)
    if not readable:  # otherwise the plain field only repeats the list
        for field in dialect.REASONING_FIELDS:
            if message.get(field) and isinstance(message[field], str):
                item[field] = message[field]
                turn.reasoning(field)
                break


def _add_content(message: Json, item: Json, turn: TurnBuilder) -> None:
    if isinstance(item["content"], list):  # Mistral's chunks
        for index, chunk in enumerate(item["content"]):
            if chunk.get("type") == "text":
                turn.text("content", index, "text")
                continue
            if chunk.get("type") != "thinking":
                turn.native("content", index)
                continue
            turn.opaque = True
            for inner, thought in enumerate(chunk.get("thinking") or ()):
                if "text" in thought:
                    turn.reasoning("content", index, "thinking", inner, "text")
    elif pieces := dialect.split_tagged(item["content"] or ""):
        item["content"] = pieces
        if pieces[1] or not pieces[3]:
            turn.reasoning("content", 1)
        if pieces[3]:
            turn.text("content", 3)
        turn.joined("content")
    elif item["content"]:
        turn.text("content")
    elif (message.get("audio") or {}).get("transcript"):
        item["content"] = message["audio"]["transcript"]
        turn.text("content")
    if message.get("refusal"):
        item["refusal"] = message["refusal"]
        turn.text("refusal")


def _add_citations(annotations: list[Json], turn: TurnBuilder) -> None:
    """Give the last text its annotations as citations. No server takes them back, so none is replayed."""
    sources = [entry["url_citation"] for entry in annotations if entry.get("url_citation")]
    if sources and turn.parts and isinstance(text := turn.parts[-1], ir.Text):
        turn.parts[-1] = text.replace(citations=[_citation(source) for source in sources])


def _citation(source: Json) -> ir.Citation:
    # OpenRouter says 0 to 0 for a source of the whole answer.
    end = source.get("end_index")
    place = {"start": source.get("start_index"), "end": end} if end else {}
    return ir.Citation.reported(
        url=source.get("url"), title=source.get("title"), quote=source.get("content"), **place
    )


def _signatures(source: Json, turn: TurnBuilder) -> Json:
    fields = present(**{field: source.get(field) or None for field in dialect.SIGNATURE_FIELDS})
    if extras := fields.pop("provider_specific_fields", None):
        # LiteLLM repeats public text and the reasoning lists here.
        state = {k: v for k, v in extras.items() if v and ("signature" in k or "replay" in k or k == "phase")}
        fields |= present(provider_specific_fields=state or None)
    turn.opaque |= bool(fields)
    return fields


def usage_of(usage: Any) -> ir.Usage:
    prompt = count(usage, "prompt_tokens")
    of_prompt = value_at(usage, "prompt_tokens_details")
    of_output = value_at(usage, "completion_tokens_details")
    read = (
        count(of_prompt, "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens")  # DeepSeek
        or count(usage, "cached_tokens")  # Kimi
        or count(usage, "num_cached_tokens")  # Mistral
    )
    audio = count(of_prompt, "audio_tokens")
    searches = (
        count(usage, "server_tool_use_details", "web_search_requests")  # OpenRouter
        or count(usage, "server_tool_use", "web_search_requests")  # LiteLLM, for Claude
        or count(of_prompt, "web_search_requests")  # LiteLLM, for Gemini
        or count(usage, "num_search_queries")  # Perplexity
    )
    return ir.Usage(
        prompt,
        # Gemini's endpoint counts reasoning only in the total.
        max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt),
        read,
        count(of_prompt, "cache_write_tokens") or count(usage, "cache_creation_input_tokens"),
        count(of_prompt, "cache_creation_token_details", "ephemeral_1h_input_tokens")
        or count(of_prompt, "cache_write_tokens_details", "ttl_12h_tokens"),
        count(of_output, "reasoning_tokens"),
        audio_input_tokens=audio,
        audio_cache_read_tokens=max(0, min(audio, audio + read - prompt)),  # the least that it can be
        audio_output_tokens=count(of_output, "audio_tokens"),
        image_output_tokens=count(of_output, "image_tokens"),
        tool_uses={"web_search": searches} if searches else (),
        tiers=tiers_of(value_at(usage, "service_tier")),
        reported_cost=reported_cost(usage),
    )


def usage_of_reply(body: Json) -> ir.Usage:
    usage = usage_of(body.get("usage"))
    return usage.replace(
        tool_uses=usage.tool_uses or _tool_uses(body), tiers=usage.tiers or tiers_of(body.get("service_tier"))
    )


def _tool_uses(body: Json) -> Counter[str]:
    """The uses of the provider's own tools that the reply shows and its usage does not."""
    uses = Counter[str]()
    for choice in objects_at(body, "choices"):
        for tool in objects_at(choice, "message", "executed_tools"):
            if type(kind := tool.get("type")) is str:
                uses[_GROQ_TOOLS.get(kind, kind)] += 1
        for call in objects_at(choice, "message", "tool_calls"):
            if value_at(call, "function", "name") == "$web_search":  # Kimi
                uses["web_search"] += 1
    # Z.ai lists its results, and OpenAI's search models search for every request.
    if body.get("web_search") or ("-search-" in (model := str(body.get("model"))) and "gpt-" in model):
        uses["web_search"] += 1
    return uses


class _Pieces(list[str]):
    """A string that is still arriving."""


def _whole(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return {key: _whole(item) for key, item in value.items()} if isinstance(value, dict) else value


class FormatAssembler(Assembler):
    def __init__(self, turn: TurnBuilder) -> None:
        super().__init__(turn)
        self._message: Json = {}
        self._choice: Json | None = None
        self._usage: Any = None
        self._first: Json = {}
        self._last: Json = {}
        self._calls = StreamedCalls(turn, self._indices)
        self._tags = dialect.TagSplitter()
        self._chunks: list[tuple[str, _Pieces]] = []

    def feed(self, data: str) -> Sequence[ir.AnyEvent]:
        if data == "[DONE]":
            if self._choice is None:
                raise IncompleteStream("The stream ended with no reply in it.")
            return self._finish(self._choice)
        chunk = self._last = self.parse(data)
        if not self._first.get("id"):
            self._first = chunk
        if usage := chunk.get("usage") or ("x_groq" in chunk and chunk["x_groq"].get("usage")):
            self._report(usage)
        if chunk.get("error"):
            raise ReportedFailure(chunk)
        events: list[ir.AnyEvent] = []
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                if self._choice is None or choice.get("finish_reason"):
                    self._choice = choice
                if "usage" in choice and choice["usage"] and not usage:  # Kimi's place for it
                    self._report(choice["usage"])
                self._take(choice.get("delta") or {}, events)
        return events

    def close(self) -> Sequence[ir.AnyEvent]:
        """Finish a stream that has a finish reason, since some servers send no `[DONE]`."""
        return self._finish(self._choice) if self._choice and self._choice.get("finish_reason") else ()

    def body(self) -> Json:
        message = _whole(self._message)
        if any(kind == "thinking" for kind, _ in self._chunks):
            texts = [(kind, {"type": "text", "text": "".join(pieces)}) for kind, pieces in self._chunks]
            message["content"] = [t if kind == "text" else {"type": kind, kind: [t]} for kind, t in texts]
        elif self._chunks:
            message["content"] = "".join(self._chunks[0][1])
        message["tool_calls"] = self._calls.entries()
        about = picked(self._first, ["id", "model", *REPORTS]) | picked(self._last, REPORTS)
        return about | {"choices": [(self._choice or {}) | {"message": message}], "usage": self._usage}

    def body_so_far(self) -> Json:
        body = self.body()
        message = body["choices"][0]["message"] | {"tool_calls": self._calls.entries(only_whole=True)}
        return body | {"choices": [{"message": message, "finish_reason": "stop"}]}

    def _report(self, usage: Any) -> None:
        self._usage = usage
        self.turn.report_usage(usage, usage_of)

    def _finish(self, choice: Json) -> list[ir.AnyEvent]:
        self.finished = True
        cut_off = STOP_REASONS.get(plain(choice.get("finish_reason"))) == "length"
        return [*self._deltas(self._tags.flush()), *self._calls.close(cut_off=cut_off)]

    def _deltas(self, pieces: Iterable[dialect.Piece]) -> list[ir.AnyEvent]:
        return [
            kind(self.index(len(self._chunks) if kind is ir.TextDelta else "tagged"), text)
            for kind, text in pieces
        ]

    def _take(self, delta: Json, events: list[ir.AnyEvent]) -> None:
        if len(delta) > 1 or "content" not in delta:
            self._take_reasoning(delta, events)
            self._take_lists(delta, events)
        content = delta.get("content")
        if isinstance(content, list):  # Mistral's chunks
            events += self._deltas(self._tags.flush())
            for chunk in content:
                for piece in chunk["thinking"] if chunk["type"] == "thinking" else [chunk]:
                    events.append(self._extend(chunk["type"], piece.get("text", "")))
        elif content and self._tags.is_past:
            events.append(self._extend("text", content))
        elif content:
            self._keep("text", content)
            deltas = self._deltas(self._tags.feed(content))
            if self._tags.is_past and "tagged" in self._indices:  # the last of them begins the answer
                deltas.insert(-1, ir.PartEnd(self.index("tagged")))
            events += deltas
            self.is_behind = not self._tags.is_past or self._tags.has_opened
        if refusal := delta.get("refusal"):
            self._message.setdefault("refusal", _Pieces()).append(refusal)
            events.append(ir.TextDelta(self.index("refusal"), refusal))
        for piece in delta.get("tool_calls") or ():
            events += self._calls.take(piece)

    def _keep(self, kind: str, text: str) -> None:
        if not self._chunks or self._chunks[-1][0] != kind:
            self._chunks.append((kind, _Pieces()))
        self._chunks[-1][1].append(text)

    def _extend(self, kind: str, text: str) -> ir.AnyEvent:
        kind = "thinking" if kind == "thinking" else "text"
        self._keep(kind, text)
        return (ir.TextDelta if kind == "text" else ir.ReasoningDelta)(self.index(len(self._chunks)), text)

    def _take_reasoning(self, delta: Json, events: list[ir.AnyEvent]) -> None:
        readable = ""
        for field in dialect.REASONING_LISTS:
            for piece in delta.get(field) or ():
                readable += _merge_entry(self._message.setdefault(field, []), piece)
        for field in dialect.REASONING_FIELDS:
            if delta.get(field) and isinstance(delta[field], str):
                self._message.setdefault(field, _Pieces()).append(delta[field])
                readable = readable or delta[field]
        if readable:
            events.append(ir.ReasoningDelta(self.index("reasoning"), readable))
        for field in dialect.SIGNATURE_FIELDS:
            if delta.get(field):
                self._message[field] = jsonio.merge(
                    self._message.get(field, {}), jsonio.present(**delta[field])
                )

    def _take_lists(self, delta: Json, events: list[ir.AnyEvent]) -> None:
        for field in "annotations", "images", "executed_tools":
            if delta.get(field):
                self._message.setdefault(field, []).extend(delta[field])
        for _ in delta.get("images") or ():
            events += ir.PartStart(index := self.index(object()), ir.Image), ir.PartEnd(index)


def _merge_entry(entries: list[Json], piece: Json) -> str:
    """Join a piece of a reasoning list to the entry that it continues. Returns its readable text."""
    last = entries[-1] if entries else {}
    continues = (
        all(last.get(key) == piece.get(key) for key in ("type", "index"))
        and not any(last.get(key) for key in ("signature", "data", "encrypted_content"))
        and not (last.get("id") and piece.get("id") and last["id"] != piece["id"])
    )
    if not (entries and continues):
        entries.append(last := {})
    readable = ""
    for key, value in piece.items():
        if key in dialect.GROWING_KEYS and isinstance(value, str):
            last.setdefault(key, _Pieces()).append(value)
            readable += value
        elif value or key not in last:
            last[key] = value
    return readable
