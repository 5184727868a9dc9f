from collections.abc import Iterable

from midline.errors import ConfigurationError
from midline.middlewares.window.hooks import KeepsInWindow
from midline.middlewares.window.plan import Rules
from midline.middlewares.window.summaries import INSTRUCTIONS
from midline.targets import Target
from midline.toolkit import Count, Sizer, estimate_tokens


class Trim(KeepsInWindow):
    """Drops the oldest steps once the request outgrows a budget.

    The system prompt, the user's current task and all that the user has said since stay. A cut is recorded
    on the reply and stays put, so the cache and the reasoning after it last until the next one.

    Args:
        max_tokens: The budget for the prompt. By default, four fifths of the model's window.
        keep: The share of the budget that is left in use after a cut.
        count: A pure function from text to its tokens.
    """

    def __init__(
        self, max_tokens: int | None = None, *, keep: float = 0.5, count: Count = estimate_tokens
    ) -> None:
        super().__init__(max_tokens)
        if not (isinstance(keep, int | float) and 0 < keep <= 1):
            raise ConfigurationError("Trim needs keep above 0 and at most 1.")
        if not callable(count):
            raise ConfigurationError("Trim's count must be a function from text to its tokens.")
        self._keep, self._sizer = keep, Sizer(count)

    def _added_to(self, rules: Rules) -> Rules:
        return rules._replace(trim=self._budget, keep=self._keep, sizer=self._sizer)


class ClearResults(KeepsInWindow):
    """Blanks old tool results once the request outgrows a budget.

    Where that would cost bound reasoning, the provider is asked to do it. With no `Trim` or `Summarize`
    beside it, it drops the oldest steps when the calls alone fill the budget.

    Args:
        max_tokens: The budget for the prompt. By default, four fifths of the model's window.
        keep_last: How many of the latest results stay whole.
        exclude: The names of the tools whose results always do.
    """

    def __init__(
        self, max_tokens: int | None = None, keep_last: int = 3, exclude: Iterable[str] = ()
    ) -> None:
        super().__init__(max_tokens)
        names = [exclude] if isinstance(exclude, str) or not isinstance(exclude, Iterable) else list(exclude)
        if type(keep_last) is not int or keep_last < 0 or not all(isinstance(name, str) for name in names):
            raise ConfigurationError(
                "ClearResults takes a keep_last of 0 or more, and tools' names to exclude."
            )
        self._keep_last, self._exclude = keep_last, frozenset(names)

    def _added_to(self, rules: Rules) -> Rules:
        return rules._replace(clear=self._budget, keep_last=self._keep_last, spared=self._exclude)


class Summarize(KeepsInWindow):
    """Replaces the oldest steps with a summary once the request outgrows a budget.

    The summary is asked for through the pipeline, and recorded on the next reply, whose usage includes it.
    If there is none to be had, the steps stay.

    Args:
        max_tokens: The budget for the prompt. By default, four fifths of the model's window.
        target: Who writes it. By default the request's own, which reads the steps from its cache.
        instructions: What it is asked, in place of the default.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        target: str | Target | None = None,
        instructions: str | None = None,
    ) -> None:
        super().__init__(max_tokens)
        if not (isinstance(target, str | Target | None) and isinstance(instructions, str | None)):
            raise ConfigurationError(
                "Summarize takes 'provider/model' or a Target, and instructions as text."
            )
        self._target = Target(target) if isinstance(target, str) else target
        self._instructions = instructions or INSTRUCTIONS

    def _added_to(self, rules: Rules) -> Rules:
        return rules._replace(
            summarize=self._budget, summarizer=self._target, instructions=self._instructions
        )
