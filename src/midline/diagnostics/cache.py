"""A model of the providers' prompt caches: what a request writes, and what it can read."""

import re
from collections.abc import Container
from functools import lru_cache
from itertools import accumulate
from typing import Any

from midline.adapters import Adapter
from midline.adapters.base.prompt import CHARS_PER_TOKEN, Block
from midline.basics.jsonio import Json
from midline.errors import ArchiveError, ConfigurationError
from midline.sensitive.excerpts import common_ends
from midline.targets import Profile, Target

_IMPLICIT_LOOK_BACK = 20
_ESTIMATE_MARGIN = 1.5
_SCHEMA = re.compile(r'"(input_schema|parameters|description)')


@lru_cache(maxsize=256)
def profile_for(model: str, api: str) -> Profile:
    """A log does not say who served it, so the model's name decides."""
    try:
        return Target("unknown/model", api=api, base_url="http://localhost", profile=model).profile
    except ConfigurationError:
        return Profile()


class MeasuredBody:
    """One request body, measured."""

    def __init__(
        self, body: Json, adapter: Adapter, model: str | None = None, profile: Profile | None = None
    ) -> None:
        self.api = adapter.api
        self.model = str(model or body.get("model") or self.api)
        self.profile = profile or profile_for(self.model, self.api)
        try:
            prompt = adapter.prompt(body, self.profile)
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
            raise ArchiveError(f"The body is not a well-formed {self.api!r} request.") from None
        self.blocks: list[Block] = [Block("model", "setting", self.model, 0), *prompt.blocks]
        self.tokens = [0, *accumulate(block.tokens for block in self.blocks)]
        """The size of each prefix, by its number of blocks."""
        self.total = self.tokens[-1] + prompt.fleeting_tokens
        self.prefixes = list(accumulate(self.blocks, _extend, initial=0))
        self.automatic = self.profile.cache_marker is None
        # A tool with no schema is one that the provider runs, and it comes with a long prompt of its own.
        self._hidden_prompt = any(b.role == "tools" and not _SCHEMA.search(b.text) for b in self.blocks)
        self._self_marking: bool = prompt.self_marking
        self.markers = [end for end, block in enumerate(self.blocks, 1) if block.marked]
        if prompt.self_marking:
            self.markers.append(len(self.blocks))

    def entries(self) -> list[int]:
        """The prefixes, by their number of blocks, that are in the cache after this request."""
        return [] if self.automatic else [end for end in self.markers if self.large_enough(self.tokens[end])]

    def large_enough(self, tokens: int) -> bool:
        """Only a prefix that is clearly too small is called so, since real counts run above the estimate."""
        return self._hidden_prompt or tokens * _ESTIMATE_MARGIN >= self.profile.min_cache_tokens

    def shared_blocks(self, other: "MeasuredBody") -> int:
        pairs = zip(self.prefixes[1:], other.prefixes[1:], strict=False)
        return sum(ours == theirs for ours, theirs in pairs)

    def readable(self, cached: Container[int], previous: "MeasuredBody | None") -> int:
        """How many tokens it reads, given the hashes of the cached prefixes and the request before it."""
        if not self.automatic:
            return max((self.tokens[end] for end in self._reach() if self.prefixes[end] in cached), default=0)
        if previous is None:
            return 0
        shared = self.shared_blocks(previous)
        tokens = self.tokens[shared]
        if shared < min(len(self.blocks), len(previous.blocks)):
            ours, theirs = self.blocks[shared], previous.blocks[shared]
            tokens += min(
                common_ends(ours.text, theirs.text)[0] // CHARS_PER_TOKEN, ours.tokens, theirs.tokens
            )
        return tokens if self.large_enough(tokens) else 0

    def _reach(self) -> list[int]:
        """The prefixes that the provider looks up."""
        reach = list(self.markers)
        if self.profile.look_back:
            for marker in self.markers:
                positions, end = 0, marker
                while end > 1 and positions < self.profile.look_back:
                    block, earlier = self.blocks[end - 1], self.blocks[end - 2]
                    positions += block.role != "setting" and (block.run is None or block.run != earlier.run)
                    end -= 1
                    reach.append(end)
        elif self._self_marking:
            inputs = [
                end for end, block in enumerate(self.blocks, 1) if block.role in ("user", "tool", "system")
            ]
            reach += inputs[-_IMPLICIT_LOOK_BACK - 1 :]
        return reach


def _extend(prefix: Any, block: Block) -> int:
    return hash((prefix, block.role, block.text))
