"""Helpers for middlewares of your own, besides the messages and caches of `midline.ir`."""

from midline.archive import CounterStore as CounterStore
from midline.archive import Spent as Spent
from midline.archive.opening import counters_of as counters_of
from midline.basics import jsonio as jsonio
from midline.basics.exports import export
from midline.basics.jsonio import FrozenJson as FrozenJson
from midline.basics.jsonio import Json as Json
from midline.basics.private_files import append_line as append_line
from midline.ir.events import events_of as events_of
from midline.ir.history import without_drafts as without_drafts
from midline.ir.tokens import estimate_tokens as estimate_tokens
from midline.pipeline.middleware import AnyMiddleware as AnyMiddleware
from midline.pipeline.options import RequestOptions as RequestOptions
from midline.pipeline.options import takes_request as takes_request
from midline.sensitive.credentials import find_credentials as find_credentials
from midline.sensitive.findings import Detector as Detector
from midline.sensitive.findings import Finding as Finding
from midline.sensitive.frames import hides_locals as hides_locals
from midline.sensitive.placeholders import PLACEHOLDER as PLACEHOLDER
from midline.sensitive.scrub import Scrubber as Scrubber
from midline.sensitive.secret import Secret as Secret
from midline.transports import Answer as Answer
from midline.transports import OnData as OnData
from midline.transports import Post as Post
from midline.transports import Transport as Transport

export(globals())
