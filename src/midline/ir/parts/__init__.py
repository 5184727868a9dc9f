"""The pieces of a message. Their `repr` gives sizes and never content, since reprs end up in logs."""

from midline.ir.parts.calls import ToolCall
from midline.ir.parts.media import File, Image
from midline.ir.parts.text import Ambient, Reasoning, Text

SystemPart = Text | Ambient
"""What a system message can hold."""
InputPart = Text | Image | File | Ambient
"""What a user message or a tool result can hold."""
TurnPart = Text | Reasoning | ToolCall
"""What a model's turn can hold."""
Part = InputPart | TurnPart
"""Any part."""

__all__ = [
    "Ambient",
    "File",
    "Image",
    "InputPart",
    "Part",
    "Reasoning",
    "SystemPart",
    "Text",
    "ToolCall",
    "TurnPart",
]
