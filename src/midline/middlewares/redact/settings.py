"""The options of `Redact` as they hold for one request, when some are functions of the request."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import lru_cache
from hashlib import sha256
from inspect import iscoroutinefunction
from typing import Any, NamedTuple

from midline.basics import jsonio
from midline.errors import ConfigurationError, MiddlewareError, MidlineError
from midline.ir import Request
from midline.middlewares.redact.destination import RuleOptions
from midline.middlewares.redact.policy import Policy
from midline.pipeline.options import RequestOptions
from midline.sensitive.frames import hides_locals

Key = str | bytes | Callable[[Request], str | bytes] | None
Names = Iterable[str] | Callable[[Request], Iterable[str]]

STAND_IN_KEY = "stands for the key of each request, so that the other options can be checked at once"
NO_LITERALS = ("",)
"""These match nothing, but keep `literal` among a policy's kinds."""
MOST_POLICIES = 1024
_NOT_ASYNC = "Redact's functions cannot be async. Look the values up in an earlier middleware."


class Settings(NamedTuple):
    """What `Redact` goes by in one request."""

    policy: Policy
    rule: RuleOptions
    section: str = ""
    """The section of the side store's memory. Each key that a function gives has its own."""


class SettingsByRequest:
    """Gives each request `policy` and `rule`, with the values of those `options` that are functions."""

    def __init__(self, policy: Policy, rule: RuleOptions, **options: object) -> None:
        functions = {name: option for name, option in options.items() if callable(option)}
        if any(map(iscoroutinefunction, functions.values())):
            raise ConfigurationError(_NOT_ASYNC)
        self._fixed, self._names = Settings(policy, rule), frozenset(functions)
        self._functions = RequestOptions(functions)
        # Results are cached on messages by policy, so a tenant that gets the same one again stays warm.
        self._policy_for = lru_cache(MOST_POLICIES)(policy.varied) if functions else None

    def for_any_request(self) -> Policy:
        """A policy that finds what every request's does. It must not be used to make placeholders."""
        if "literals" in self._names:
            raise ConfigurationError("This Redact's literals depend on the request. Pass that to find().")
        return self._fixed.policy

    @hides_locals
    def of(self, request: Request) -> Settings:
        """The settings for a request. If a function does not give a usable value, that is an error."""
        if self._policy_for is None:
            return self._fixed
        values, rule = self._sampled(request), self._fixed.rule
        key, literals = values.get("key"), None
        if "key" in values and not (key and isinstance(key, str | bytes)):
            raise MiddlewareError("Nothing was sent: the function for Redact's key gave no string or bytes.")
        if "literals" in values:
            literals = _strings(values, "literals")
        if "hosts" in values:
            rule = RuleOptions(_strings(values, "hosts"), rule.tools, rule.function)
        key = jsonio.utf8(key) if isinstance(key, str) else key
        return Settings(self._policy_for(key, literals), rule, sha256(key).hexdigest() if key else "")

    def _sampled(self, request: Request) -> dict[str, Any]:
        try:
            values = self._functions.sample(request)
        except MidlineError:
            raise
        except Exception as error:
            failure = type(error).__name__  # its message and its frames may hold the very values
        else:
            if not isinstance(values, Awaitable):
                return values
            if isinstance(values, Coroutine):
                values.close()
            raise ConfigurationError(_NOT_ASYNC)
        names = " or ".join(sorted(self._names))
        raise MiddlewareError(f"Nothing was sent: the function for Redact's {names} raised {failure}.")


def _strings(values: dict[str, Any], name: str) -> tuple[str, ...]:
    """The strings that the function for the option `name` gave, in an order that does not vary."""
    given = [values[name]] if isinstance(values[name], str) else values[name]
    if not (isinstance(given, Iterable) and all(isinstance(text, str) for text in given)):
        raise MiddlewareError(f"Nothing was sent: the function for Redact's {name} gave no list of strings.")
    return tuple(sorted(given))
