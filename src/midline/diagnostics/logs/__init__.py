"""Reading a log of requests, from midline's journal or from any other tool."""

from midline.diagnostics.logs.files import RecordFile, UnreadableLine
from midline.diagnostics.logs.log import calls_in
from midline.diagnostics.logs.records import Logged

__all__ = ["Logged", "RecordFile", "UnreadableLine", "calls_in"]
