"""What a wire format has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from midline import jsonio
from midline.adapters.history import Spliced, encode_history, splice
from midline.adapters.round import Round
from midline.adapters.settings import fit_settings
from midline.adapters.turn import TurnBuilder
from midline.errors import ConfigurationError
from midline.ir import Assistant, Event, Note, Request, Text
from midline.jsonio import EMPTY, FrozenJson, Json


class Draft(NamedTuple):
    """What `encode_body` works from."""

    request: Request
    """With its settings and tools already fitted to the target's profile."""
    system: Sequence[Text]
    stream: bool
    features: set[str]
    """What the rounds asked for, such as a beta."""
    notes: list[Note]


class Encoded(NamedTuple):
    path: str
    headers: dict[str, str]
    content: bytes
    notes: list[Note]
    credentials: FrozenJson = EMPTY
    """The fields that were kept out of `content`, for the transport."""
    spliced: Spliced | None = None


class ReportedFailure(Exception):
    """Raise this from `decode` or `feed` with the error object of a failure that came as HTTP 200."""

    def __init__(self, error: Any) -> None:
        self.error = error

    def __str__(self) -> str:
        return "The provider reported a failure."


class Assembler(ABC):
    """Folds a stream into the body that the same reply has when it is not streamed."""

    def __init__(self, turn: TurnBuilder) -> None:
        self.turn = turn
        self.finished = False
        """Set this on the terminal event. A stream that ends without it is an error."""
        self._indices: dict[Hashable, int] = {}

    def index(self, part: Hashable) -> int:
        """The event index of a part: parts are numbered as they first appear."""
        return self._indices.setdefault(part, len(self._indices))

    @abstractmethod
    def feed(self, data: str) -> Sequence[Event]:
        """Take the data of one server-sent event."""

    @abstractmethod
    def body(self) -> Json: ...


class Adapter(ABC):
    """A wire format. Pass your own to `Pipeline(adapters=[...])` and name it in `Target(api=...)`."""

    api: str
    key_header = "authorization"

    @abstractmethod
    def path(self, draft: Draft) -> str:
        """What is added to the base URL."""

    def headers(self, draft: Draft) -> dict[str, str]:
        """Headers other than credentials."""
        return {}

    def is_credential(self, field: str) -> bool:
        """Whether a field is for LiteLLM to sign in with, and no part of the body."""
        return False

    @abstractmethod
    def encode_round(self, round: Round) -> list[Json]:
        """The wire messages of one round. The result is remembered, so it must depend on nothing else."""

    @abstractmethod
    def encode_body(self, draft: Draft) -> Json:
        """The body, with `HISTORY` as the last element of the list where the rounds' messages go."""

    @abstractmethod
    def decode(self, body: Any, turn: TurnBuilder) -> Assistant: ...

    def assembler(self, turn: TurnBuilder) -> Assembler:
        raise ConfigurationError(f"The {self.api!r} adapter does not stream. Use call() instead.")

    def encode(self, request: Request, *, stream: bool) -> Encoded:
        history = encode_history(request, self.encode_round)
        notes = history.notes
        draft = Draft(fit_settings(request, notes), history.system, stream, history.features, notes)
        body = self.encode_body(draft)
        if defaults := request.target.profile.body:
            body = jsonio.merge(jsonio.merge(body, defaults.thaw()), body)
        if extra := draft.request.extra_body:
            body = jsonio.merge(body, extra.thaw())
        credentials = EMPTY
        if extra or defaults:
            credentials = jsonio.freeze(
                {name: body.pop(name) for name in list(filter(self.is_credential, body))}
            )
        spliced = splice(body, history.chunks, notes)
        return Encoded(self.path(draft), self.headers(draft), spliced.content, notes, credentials, spliced)
