"""Errors that name the middleware at fault."""

from collections.abc import Iterable

from midline.errors import MiddlewareError
from midline.sensitive.scrub import Scrubber, printable
from midline.sensitive.secret import Secret


def blame(name: str, hook: str, error: Exception, secrets: Iterable[Secret] = ()) -> MiddlewareError:
    reason = printable(Scrubber(*(secret.reveal() for secret in secrets))(str(error)))
    return MiddlewareError(
        f"{name} raised {type(error).__name__} in {hook}: {reason[:500]}".removesuffix(": ")
    )


def wrong_return(name: str, hook: str, expected: str, result: object) -> MiddlewareError:
    hint = " Is a return statement missing?" if result is None else ""
    return MiddlewareError(f"{name} returned {type(result).__name__} from {hook}, not {expected}.{hint}")
