from collections.abc import Mapping, Sequence
from types import MappingProxyType

from midline import jsonio
from midline.ir import Note, Request
from midline.jsonio import Json
from midline.pipeline.middleware import Hooks
from midline.pipeline.steps import Step
from midline.sensitive.scrub import HIDDEN, Scrubber, without_content
from midline.transports import Post

StepLog = Sequence[tuple[Hooks, Request, Request]]
"""Each middleware, with the request before and after it."""


class Wire:
    """A request as it goes to the provider. Its `content` and `body` hold opaque state; its `repr` none."""

    __slots__ = ("_log", "_notes", "_post", "_request")

    def __init__(self, post: Post, request: Request, notes: tuple[Note, ...], log: StepLog) -> None:
        self._post, self._request, self._notes, self._log = post, request, notes, log

    @property
    def content(self) -> bytes:
        """The exact bytes that are posted."""
        return self._post.content

    @property
    def body(self) -> Json:
        """`content`, parsed afresh."""
        return dict(jsonio.parse(self.content))

    @property
    def url(self) -> str:
        """With any credential in its query hidden."""
        return str(self.scrubber()(self._post.url))

    @property
    def headers(self) -> Mapping[str, str]:
        """Without credentials. Of the target's own headers, only versions and betas show their value."""
        own = dict.fromkeys(self._request.target.private_headers, HIDDEN)
        return MappingProxyType(own | dict(self._post.headers))

    @property
    def notes(self) -> tuple[Note, ...]:
        return self._notes

    @property
    def request(self) -> Request:
        """The request as the last middleware left it."""
        return self._request

    @property
    def steps(self) -> tuple[Step, ...]:
        """What each request transform did. The differences are worked out only when they are read."""
        scrub = self.scrubber()
        return tuple(
            Step(hooks.name, hooks.stage, before, after, scrub)
            for hooks, before, after in self._log
            if hooks.on_request
        )

    def scrubbed(self, *, content: bool = True) -> Json:
        """The body made safe to show. Without `content`, all text in it is a digest as well."""
        body: Json = self.scrubber()(self.body)
        return body if content else without_content(body)

    def scrubber(self) -> Scrubber:
        """A scrubber that also knows this request's key, private headers and redacted values."""
        target = self._request.target
        private = target.private_headers.values()
        credentials = (secret.reveal() for secret in (target.api_key, *private) if secret)
        redacted = (secret.reveal() for secret in self._request.secrets)
        # A short header value or dummy key, such as "1" or "local", would blank out ordinary words.
        return Scrubber(*(value for value in credentials if len(value) >= 8), *redacted)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Wire):
            return NotImplemented
        return (self.url, self.headers, self.content) == (other.url, other.headers, other.content)

    def __hash__(self) -> int:
        return hash(self.content)

    def __repr__(self) -> str:
        return f"<Wire {self._request.target.name}: {len(self.content)} bytes, {len(self._notes)} notes>"
