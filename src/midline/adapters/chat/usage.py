"""What a reply is billed for."""

from collections import Counter
from typing import Any

from midline.adapters.base.decoding.charges import objects_at, reported_cost, tiers_of, value_at
from midline.adapters.base.decoding.turn import count
from midline.basics.jsonio import Json
from midline.ir import Usage

_GROQ_TOOLS = {"search": "web_search", "browser_search": "web_search", "python": "container"}


def usage_of(usage: Any) -> Usage:
    prompt = count(usage, "prompt_tokens")
    of_prompt, of_output = (
        value_at(usage, "prompt_tokens_details"),
        value_at(usage, "completion_tokens_details"),
    )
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
    return Usage(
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


def usage_of_reply(body: Json) -> Usage:
    usage = usage_of(body.get("usage"))
    return usage.replace(
        tool_uses=usage.tool_uses or _tool_uses(body), tiers=usage.tiers or tiers_of(body.get("service_tier"))
    )


def _tool_uses(body: Json) -> Counter[str]:
    """The uses that only the rest of the reply shows."""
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
