"""The middleware protocol, the order check, the runner and the step trace."""

from midline.pipeline.hooks import STAGES, Stage
from midline.pipeline.middleware import CallNext, Middleware, stage
from midline.pipeline.pipeline import Pipeline
from midline.pipeline.steps import Change, Step
from midline.pipeline.streams import AsyncStream, Stream
from midline.pipeline.wire import Wire

__all__ = [
    "STAGES",
    "AsyncStream",
    "CallNext",
    "Change",
    "Middleware",
    "Pipeline",
    "Stage",
    "Step",
    "Stream",
    "Wire",
    "stage",
]
