"""The frozen, typed values that a request is made of."""

from midline.billing.usage import Cost, Usage
from midline.ir.context import Context
from midline.ir.derived import Scan, Variant, as_key, forget, memo_key, over_history, per_message, variant
from midline.ir.envelope import Envelope
from midline.ir.events import Event, ReasoningDelta, StreamEnd, TextDelta, ToolCallDelta, ToolCallStart
from midline.ir.history import Message, leading_system, round_start
from midline.ir.markers import CacheMarker
from midline.ir.messages import System, ToolResult, User
from midline.ir.notes import Note
from midline.ir.parts import (
    Ambient,
    File,
    Image,
    InputPart,
    Part,
    Reasoning,
    SystemPart,
    Text,
    ToolCall,
    TurnPart,
)
from midline.ir.request import Request
from midline.ir.tools import ProviderTool, Tool
from midline.ir.turn import Assistant, StopReason

__all__ = [
    "Ambient",
    "Assistant",
    "CacheMarker",
    "Context",
    "Cost",
    "Envelope",
    "Event",
    "File",
    "Image",
    "InputPart",
    "Message",
    "Note",
    "Part",
    "ProviderTool",
    "Reasoning",
    "ReasoningDelta",
    "Request",
    "Scan",
    "StopReason",
    "StreamEnd",
    "System",
    "SystemPart",
    "Text",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolCallStart",
    "ToolResult",
    "TurnPart",
    "Usage",
    "User",
    "Variant",
    "as_key",
    "forget",
    "leading_system",
    "memo_key",
    "over_history",
    "per_message",
    "round_start",
    "variant",
]
