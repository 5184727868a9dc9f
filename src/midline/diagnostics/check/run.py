"""Running each probe, and finding the override that mends a difference."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from midline.diagnostics.check.caller import Caller, Differs, Unclear
from midline.diagnostics.check.probes import PROBES, Probe, cached_tokens
from midline.errors import BadRequest, GenerationFailed, IncompleteStream, InvalidRequest, MalformedReply
from midline.ir import Usage
from midline.targets import Target

Verdict = Literal["agrees", "differs", "unclear"]

_PROMPT_TOKENS = 800  # with a provider's own prompt for tools, and the turns so far


class Result(NamedTuple):
    name: str
    verdict: Verdict
    seen: str
    override: dict[str, Any] | None = None
    """Profile fields with which the same probe passed."""


def planned_usage(target: Target) -> tuple[int, Usage]:
    """The most calls and tokens that a check takes if nothing differs."""
    calls = sum(probe.calls for probe in PROBES)
    output = sum(probe.calls * probe.max_tokens for probe in PROBES)
    return calls, Usage(calls * _PROMPT_TOKENS + 3 * cached_tokens(target.profile), output)


class Check:
    """Iterate for the results. A failure that no profile explains, such as a wrong key, is raised."""

    def __init__(self, target: Target) -> None:
        self._target, self._spent = target, list[Usage]()
        self._planned = planned_usage(target)[1]
        self.overrides: dict[str, Any] = {}
        """All that have mended something. Later probes use them."""

    @property
    def spent(self) -> Usage:
        return sum(self._spent, Usage())

    def __iter__(self) -> Iterator[Result]:
        for probe in PROBES:
            result = self._mended(probe)
            self.overrides |= result.override or {}
            yield result
            if probe is PROBES[0] and result.verdict == "differs" and not result.override:
                return  # the others would only fail in the same way

    def _mended(self, probe: Probe) -> Result:
        verdict, seen, suggested = self._attempt(probe, {})
        if verdict != "differs":
            return Result(probe.name, verdict, seen)
        profile = self._target.profile.replace(**self.overrides)
        for override in *suggested, *probe.overrides:
            spent, planned = self.spent, self._planned
            if spent.input_tokens > planned.input_tokens or spent.output_tokens > planned.output_tokens:
                break
            if profile.replace(**override) != profile and self._attempt(probe, override)[0] != "differs":
                return Result(probe.name, verdict, seen, override)
        return Result(probe.name, verdict, seen)

    def _attempt(
        self, probe: Probe, override: dict[str, Any]
    ) -> tuple[Verdict, str, tuple[dict[str, Any], ...]]:
        profile = self._target.profile.replace(**self.overrides | override)
        try:
            return "agrees", probe.run(Caller(self._target.replace(profile=profile), self._spent)), ()
        except Differs as difference:
            return "differs", str(difference), difference.suggested
        except BadRequest as refusal:
            return "differs", f"Refused: {refusal.message}", ()
        except (IncompleteStream, MalformedReply) as error:
            return "differs", str(error), ()
        except Unclear as doubt:
            return "unclear", str(doubt), ()
        except (GenerationFailed, InvalidRequest) as error:  # nothing is shown, so no override is proved
            return "differs" if override else "unclear", str(error), ()
