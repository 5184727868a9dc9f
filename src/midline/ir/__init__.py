"""The frozen, typed values that a request is made of."""

from midline.billing.usage import Cost, Usage
from midline.ir.envelope import Envelope
from midline.ir.events import Event, ReasoningDelta, StreamEnd, TextDelta, ToolCallDelta, ToolCallStart
from midline.ir.messages import Assistant, Message, System, ToolResult, User, memo_key
from midline.ir.notes import Note
from midline.ir.parts import Ambient, CacheMarker, File, Image, Part, Reasoning, Text, ToolCall
from midline.ir.request import Request
from midline.ir.scan import Scan
from midline.ir.tools import ProviderTool, Tool

__all__ = [
    "Ambient",
    "Assistant",
    "CacheMarker",
    "Cost",
    "Envelope",
    "Event",
    "File",
    "Image",
    "Message",
    "Note",
    "Part",
    "ProviderTool",
    "Reasoning",
    "ReasoningDelta",
    "Request",
    "Scan",
    "StreamEnd",
    "System",
    "Text",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolCallStart",
    "ToolResult",
    "Usage",
    "User",
    "memo_key",
]
