"""Running each probe, and finding the override that mends a difference."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from midline.diagnostics.check.caller import Caller, Differs, Unclear
from midline.diagnostics.check.probes import PROBES, Probe, cached_tokens
from midline.errors import (
    BadRequest,
    GenerationFailed,
    IncompleteStream,
    InvalidRequest,
    MalformedReply,
    ServerError,
)
from midline.ir import Usage
from midline.targets import Target

Verdict = Literal["agrees", "differs", "unclear"]

_PROMPT_TOKENS = 800  # with a provider's own prompt for tools, and the turns so far


class CheckResult(NamedTuple):
    name: str
    verdict: Verdict
    seen: str
    override: dict[str, Any] | None = None
    """Profile fields with which the same probe passed."""


class _Attempt(NamedTuple):
    verdict: Verdict
    seen: str
    suggested: tuple[dict[str, Any], ...] = ()
    refused: bool = False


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

    def __iter__(self) -> Iterator[CheckResult]:
        broken: set[str] = set()
        for probe in PROBES:
            if probe.needs in broken:
                result = CheckResult(
                    probe.name, "unclear", f"It is not tried, since the {probe.needs.lower()} fails."
                )
            else:
                result = self._mended(probe)
            if probe.needs in broken or (result.verdict == "differs" and not result.override):
                broken.add(probe.name)
            self.overrides |= result.override or {}
            yield result

    def _mended(self, probe: Probe) -> CheckResult:
        first = self._attempt(probe, {})
        if first.refused:  # a refusal costs nothing, and may not be the profile's doing
            first = self._attempt(probe, {})
        profile = self._target.profile.replace(**self.overrides)
        # A refusal is mended once it is gone. Anything else must be seen to work.
        passes = ("agrees", "unclear") if first.refused else ("agrees",)
        for override in (*first.suggested, *probe.overrides) if first.verdict == "differs" else ():
            spent, planned = self.spent, self._planned
            if spent.input_tokens > planned.input_tokens or spent.output_tokens > planned.output_tokens:
                break
            if profile.replace(**override) != profile and self._attempt(probe, override).verdict in passes:
                return CheckResult(probe.name, first.verdict, first.seen, override)
        return CheckResult(probe.name, first.verdict, first.seen)

    def _attempt(self, probe: Probe, override: dict[str, Any]) -> _Attempt:
        profile = self._target.profile.replace(**self.overrides | override)
        try:
            return _Attempt("agrees", probe.run(Caller(self._target.replace(profile=profile), self._spent)))
        except Differs as difference:
            return _Attempt("differs", str(difference), difference.suggested)
        except Unclear as doubt:
            return _Attempt("unclear", str(doubt))
        except BadRequest as refusal:
            return _Attempt("differs", f"Refused: {refusal.message}", refused=True)
        except (IncompleteStream, MalformedReply, ServerError) as error:
            if not self._spent:  # nothing has worked yet, so the address is probably wrong
                raise
            return _Attempt("differs", str(error))
        except (GenerationFailed, InvalidRequest) as error:  # nothing is shown, so no override is proved
            return _Attempt("differs" if override else "unclear", str(error))
