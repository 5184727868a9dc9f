"""What a wire format is built from. Adapters do no I/O and hold no policy."""

from midline.adapters.adapter import Adapter, Draft
from midline.adapters.decoding.assembler import Assembler
from midline.adapters.decoding.failure_words import FailureWords
from midline.adapters.decoding.turn import ReportedFailure, TurnBuilder
from midline.adapters.encoding.history import HISTORY
from midline.adapters.encoding.round import Result, Round, Said
from midline.adapters.prompt import Block, Prompt
from midline.adapters.reading import Reading
from midline.adapters.serving.front import Front
from midline.adapters.serving.writer import StreamWriter

__all__ = [
    "HISTORY",
    "Adapter",
    "Assembler",
    "Block",
    "Draft",
    "FailureWords",
    "Front",
    "Prompt",
    "Reading",
    "ReportedFailure",
    "Result",
    "Round",
    "Said",
    "StreamWriter",
    "TurnBuilder",
]
