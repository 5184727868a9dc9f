"""Every error that midline raises. None holds a key, opaque state or message content."""

from typing import TYPE_CHECKING, TypedDict, Unpack


class MidlineError(Exception):
    """The base of every error that midline raises."""


class ConfigurationError(MidlineError, ValueError):
    """A pipeline, middleware or target is set up in a way that cannot work."""


class MissingKey(ConfigurationError):
    """The provider needs an API key and none was found."""


class InvalidRequest(MidlineError, ValueError):
    """A request, or a value in it, cannot be sent."""


class LimitExceeded(MidlineError, ValueError):
    """Input is larger or more deeply nested than midline accepts."""


class MiddlewareError(MidlineError):
    """A middleware or adapter raised, or broke the protocol."""


class SensitiveData(MidlineError):
    """The request holds data that `Redact` was told to refuse, or the reply would overwrite a value."""


class OutputError(MidlineError, ValueError):
    """A reply does not fit the model that it was parsed into."""


class ArchiveError(MidlineError, ValueError):
    """Saved or imported data cannot be read."""


class StoreError(MidlineError):
    """A conversation store cannot be opened, read or written."""


class Conflict(StoreError):
    """Another writer appended to the conversation since it was read."""


class _CallFields(TypedDict, total=False):
    retryable: bool
    retry_after: float | None
    delivered: bool


class _ProviderFields(_CallFields, total=False):
    status: int
    code: str | None
    request_id: str | None
    message: str
    blocked: bool


class _OverflowFields(_ProviderFields, total=False):
    tokens: int | None
    limit: int | None


class CallError(MidlineError):
    """A request was sent, or sending was tried, and no usable reply came back.

    Each of these errors takes its fields as keywords: `RateLimited("Slow down.", retry_after=30)`.
    """

    retryable: bool = False
    """Whether the same request may succeed later."""
    retry_after: float | None = None
    """The wait that the provider asked for, in seconds."""
    delivered: bool = False
    """Whether part of the reply had already been streamed to the caller."""
    is_from_target: bool = False
    """Whether the attempt's target failed. It is false for an error that a middleware raised."""

    def __init__(self, *args: object, **fields: Unpack[_CallFields]) -> None:
        super().__init__(*args)
        for name, value in fields.items():
            if name == "args" or not hasattr(type(self), name):
                raise TypeError(f"{type(self).__name__} has no field {name!r}.")
            setattr(self, name, value)


class TransportError(CallError):
    """The connection could not be made, or broke."""

    retryable = True
    was_sent: bool = False
    """Whether the provider may have had the request, and so may bill it."""


class Timeout(TransportError):
    """The provider did not answer in time."""


class IncompleteStream(CallError):
    """A stream ended before its terminal event."""

    retryable = True


class MalformedReply(CallError):
    """The reply is not in the target's wire format."""


class ProviderError(CallError):
    """The provider reported a failure. `status` is 200 if it did so inside a reply or stream."""

    status: int = 0
    code: str | None = None
    request_id: str | None = None
    message: str = ""
    """The provider's own words, less anything that they quote from the request."""
    blocked: bool = False
    """Whether a content policy refused the prompt or stopped the reply."""

    if TYPE_CHECKING:

        def __init__(self, *args: object, **fields: Unpack[_ProviderFields]) -> None: ...


class BadRequest(ProviderError):
    """The provider refused the request as it stands."""


class StateRejected(BadRequest):
    """The provider refused replayed reasoning state."""


class ContextOverflow(BadRequest):
    """The request does not fit the model's context window."""

    tokens: int | None = None
    """How long the provider says that the request is."""
    limit: int | None = None
    """How long it says that a request may be."""

    if TYPE_CHECKING:

        def __init__(self, *args: object, **fields: Unpack[_OverflowFields]) -> None: ...


class AuthenticationError(ProviderError):
    """The key is missing, wrong or lacks permission."""


class NotFound(ProviderError):
    """The model or URL does not exist."""


class RateLimited(ProviderError):
    """Too many requests or tokens for now. Not `retryable` if this request alone is over the limit."""

    retryable = True


class QuotaExceeded(ProviderError):
    """Credit, a spend cap or the allowance of a day or more has run out. A short wait does not help."""


class ServerError(ProviderError):
    """The provider failed or is overloaded."""

    retryable = True


class GenerationFailed(ProviderError):
    """The provider accepted the request, then blocked or abandoned the reply.

    It is `retryable` if the model wrote a malformed call or output, since another sample may be sound.
    """
