"""What a reply is billed for."""

import re
from typing import Any

from midline.adapters.base.decoding.charges import objects_at, tiers_of, value_at
from midline.adapters.base.decoding.turn import count
from midline.basics.jsonio import Json
from midline.ir import Usage

_BILLED_BY_PROMPT = re.compile(r"gemini-[12]\.")
"""These charge once for a grounded prompt, and later models for each distinct query."""


def usage_of(usage: Any) -> Usage:
    thoughts, tool_prompt = count(usage, "thoughtsTokenCount"), count(usage, "toolUsePromptTokenCount")
    return Usage(
        count(usage, "promptTokenCount") + tool_prompt,
        count(usage, "candidatesTokenCount") + thoughts,
        count(usage, "cachedContentTokenCount"),
        reasoning_tokens=thoughts,
        tool_prompt_tokens=tool_prompt,
        audio_input_tokens=_share(usage, "promptTokensDetails", "AUDIO")
        + _share(usage, "toolUsePromptTokensDetails", "AUDIO"),
        audio_cache_read_tokens=_share(usage, "cacheTokensDetails", "AUDIO"),
        audio_output_tokens=_share(usage, "candidatesTokensDetails", "AUDIO"),
        image_output_tokens=_share(usage, "candidatesTokensDetails", "IMAGE"),
        tiers=tiers_of(value_at(usage, "serviceTier"), value_at(usage, "trafficType")),
    )


def usage_of_reply(body: Json) -> Usage:
    queries: set[str] = set()
    sources: set[str] = set()
    for candidate in objects_at(body, "candidates"):
        grounding = candidate.get("groundingMetadata")
        for key in "webSearchQueries", "imageSearchQueries":
            queries |= _queries(value_at(grounding, key))
        sources.update(*objects_at(grounding, "groundingChunks"))
        # A reply that searches and then calls a function has no grounding.
        for part in objects_at(candidate, "content", "parts"):
            if "toolCall" in part and value_at(part, "toolCall", "toolType") == "GOOGLE_SEARCH_WEB":
                queries |= _queries(value_at(part, "toolCall", "args", "queries"))

    usage = usage_of(body.get("usageMetadata"))
    if not (queries or sources):
        return usage
    searches, maps = len(queries), int("maps" in sources)
    if _BILLED_BY_PROMPT.search(str(body.get("modelVersion"))):
        searches = int(bool(queries) and "web" in sources)
    return usage.replace(tool_uses={"web_search": searches, "maps": maps})


def _share(usage: Any, key: str, modality: str) -> int:
    return sum(count(row, "tokenCount") for row in objects_at(usage, key) if row.get("modality") == modality)


def _queries(listed: Any) -> set[str]:
    return {q for q in listed if type(q) is str and q.strip()} if isinstance(listed, list) else set()
