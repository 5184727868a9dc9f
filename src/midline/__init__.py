"""Middleware for LLM requests that keeps reasoning state, the prompt cache and secrets intact."""

from typing import TYPE_CHECKING

from midline.adapters import Adapter as Adapter
from midline.basics.exports import export
from midline.errors import ArchiveError as ArchiveError
from midline.errors import AuthenticationError as AuthenticationError
from midline.errors import BadRequest as BadRequest
from midline.errors import CallError as CallError
from midline.errors import ConfigurationError as ConfigurationError
from midline.errors import Conflict as Conflict
from midline.errors import ContextOverflow as ContextOverflow
from midline.errors import GenerationFailed as GenerationFailed
from midline.errors import IncompleteStream as IncompleteStream
from midline.errors import InvalidRequest as InvalidRequest
from midline.errors import LimitExceeded as LimitExceeded
from midline.errors import MalformedReply as MalformedReply
from midline.errors import MiddlewareError as MiddlewareError
from midline.errors import MidlineError as MidlineError
from midline.errors import MissingKey as MissingKey
from midline.errors import NotFound as NotFound
from midline.errors import OutputError as OutputError
from midline.errors import ProviderError as ProviderError
from midline.errors import QuotaExceeded as QuotaExceeded
from midline.errors import RateLimited as RateLimited
from midline.errors import SensitiveData as SensitiveData
from midline.errors import ServerError as ServerError
from midline.errors import StateRejected as StateRejected
from midline.errors import StoreError as StoreError
from midline.errors import Timeout as Timeout
from midline.errors import TransportError as TransportError
from midline.ir import Ambient as Ambient
from midline.ir import AnyEvent as AnyEvent
from midline.ir import Assistant as Assistant
from midline.ir import CacheMarker as CacheMarker
from midline.ir import CallKind as CallKind
from midline.ir import Citation as Citation
from midline.ir import Context as Context
from midline.ir import Cost as Cost
from midline.ir import Event as Event
from midline.ir import Extras as Extras
from midline.ir import File as File
from midline.ir import Image as Image
from midline.ir import InputPart as InputPart
from midline.ir import Message as Message
from midline.ir import Native as Native
from midline.ir import Note as Note
from midline.ir import Part as Part
from midline.ir import PartEnd as PartEnd
from midline.ir import PartStart as PartStart
from midline.ir import Price as Price
from midline.ir import Prices as Prices
from midline.ir import ProgressEvent as ProgressEvent
from midline.ir import ProviderTool as ProviderTool
from midline.ir import Reasoning as Reasoning
from midline.ir import ReasoningDelta as ReasoningDelta
from midline.ir import ReplyDetails as ReplyDetails
from midline.ir import Request as Request
from midline.ir import StopReason as StopReason
from midline.ir import StreamEnd as StreamEnd
from midline.ir import Summary as Summary
from midline.ir import System as System
from midline.ir import SystemPart as SystemPart
from midline.ir import Text as Text
from midline.ir import TextDelta as TextDelta
from midline.ir import Tool as Tool
from midline.ir import ToolActivity as ToolActivity
from midline.ir import ToolCall as ToolCall
from midline.ir import ToolCallDelta as ToolCallDelta
from midline.ir import ToolCallStart as ToolCallStart
from midline.ir import ToolResult as ToolResult
from midline.ir import TurnPart as TurnPart
from midline.ir import Usage as Usage
from midline.ir import UsageUpdate as UsageUpdate
from midline.ir import User as User
from midline.ir.notes import StrictError as StrictError
from midline.pipeline import AsyncStream as AsyncStream
from midline.pipeline import CallNext as CallNext
from midline.pipeline import Middleware as Middleware
from midline.pipeline import Pipeline as Pipeline
from midline.pipeline import Step as Step
from midline.pipeline import Stream as Stream
from midline.pipeline import Wire as Wire
from midline.pipeline import stage as stage
from midline.sensitive.scrub import Scrubber as Scrubber
from midline.sensitive.scrub import scrub as scrub
from midline.sensitive.secret import Secret as Secret
from midline.targets import Effort as Effort
from midline.targets import Profile as Profile
from midline.targets import Target as Target

if TYPE_CHECKING:
    from midline.adapters.read_request import from_openai as from_openai
    from midline.adapters.read_request import read_request as read_request
    from midline.archive import CounterStore as CounterStore
    from midline.archive import Kept as Kept
    from midline.archive import PostgresStore as PostgresStore
    from midline.archive import Recent as Recent
    from midline.archive import SideStore as SideStore
    from midline.archive import Spent as Spent
    from midline.archive import SQLiteStore as SQLiteStore
    from midline.archive import Store as Store
    from midline.archive import dumps as dumps
    from midline.archive import loads as loads
    from midline.diagnostics import Explanation as Explanation
    from midline.diagnostics import explain as explain
    from midline.middlewares.standard_pipeline import standard as standard
    from midline.proxy.client import async_http_client as async_http_client
    from midline.proxy.client import http_client as http_client
    from midline.proxy.gateway import gateway as gateway
    from midline.transports.cloud_auth import AwsAuth as AwsAuth
    from midline.transports.cloud_auth import AzureAuth as AzureAuth
    from midline.transports.cloud_auth import GoogleAuth as GoogleAuth
else:
    export(
        globals(),
        archive="CounterStore Kept PostgresStore Recent SideStore Spent SQLiteStore Store dumps loads",
        diagnostics="Explanation explain",
        **{
            "adapters.read_request": "from_openai read_request",
            "middlewares.standard_pipeline": "standard",
            "proxy.client": "async_http_client http_client",
            "proxy.gateway": "gateway",
            "transports.cloud_auth": "AwsAuth AzureAuth GoogleAuth",
        },
    )
