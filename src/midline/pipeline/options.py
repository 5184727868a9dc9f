"""Options of a middleware that may be functions of the request."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from inspect import Parameter, signature
from typing import Any

from midline.errors import ConfigurationError
from midline.ir import Request
from midline.sensitive.frames import calls_hooks

_POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD


def takes_request(function: Callable[..., object], name: str, *, after: int = 0) -> bool:
    """Whether a user's function asks for the request, by a required parameter `after` its usual ones.

    A function that requires more than that is refused, as the option `name`.
    """
    try:
        parameters = signature(function).parameters.values()
    except (TypeError, ValueError):  # some built-in functions have no signature
        return False
    required = sum(one.kind in _POSITIONAL and one.default is one.empty for one in parameters)
    if required > after + 1:
        raise ConfigurationError(
            f"The function for {name} requires {required} arguments. It can be given {after + 1} at most, "
            "of which the last is the request."
        )
    return required > after


class RequestOptions:
    """A middleware's options by name. Each is a value, or a function, sync or async, that gives the value.

    A function with one required parameter gets the request. It runs once for a call, however many attempts
    that takes. One that gets the request runs again for a side call, or if a middleware has changed the
    `metadata`, so that its value is never that of another tenant.
    """

    def __init__(self, options: Mapping[str, object]) -> None:
        self._options = dict(options)
        self._take_request = {
            name for name, option in options.items() if callable(option) and takes_request(option, name)
        }

    @calls_hooks
    def sample(self, request: Request) -> dict[str, Any] | Awaitable[dict[str, Any]]:
        """The values for this call. The result has to be awaited only if a function's has to be."""
        values: dict[str, Any] = {}
        for name in self._options:
            values[name] = value = self._value(name, request)
            if type(value) is not str and isinstance(value, Awaitable):
                return self._awaited(values, request)
        return values

    @calls_hooks
    async def _awaited(self, begun: dict[str, Any], request: Request) -> dict[str, Any]:
        values = {}
        for name in self._options:
            value = begun[name] if name in begun else self._value(name, request)
            values[name] = await value if isinstance(value, Awaitable) else value
        return values

    @calls_hooks
    def _value(self, name: str, request: Request) -> object:
        option = self._options[name]
        if not callable(option):
            return option

        if name not in self._take_request:
            return request.once((self, name), partial(_result_of, option))
        key = self, name, request.metadata.raw, request.context.is_aside
        return request.once(key, partial(_result_of, option, request))


@calls_hooks
def _result_of(function: Callable[..., object], *arguments: Request) -> object:
    result = function(*arguments)
    return tuple(result) if isinstance(result, Iterator) else result  # a second attempt reads it again
