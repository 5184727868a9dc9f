"""Real provider traffic, kept outside the repository. Tests that need it skip without it."""

import json
import os
import re
from functools import cache
from pathlib import Path

import httpx2
import pytest

from support import keyed

FOLDER = Path(os.environ.get("MIDLINE_RECORDINGS", Path(__file__).parents[2] / "shared" / "recorded"))

needs_recordings = pytest.mark.skipif(not FOLDER.is_dir(), reason="no folder of recordings")

PROVIDERS = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
    "api.z.ai": "glm",
    "openrouter.ai": "openrouter",
    "generativelanguage.googleapis.com": "gemini",
}


def target_of(exchange):
    host = exchange["host"]
    provider = "vertex_ai" if host.endswith("aiplatform.googleapis.com") else PROVIDERS.get(host, "elsewhere")
    name = f"{provider}/{exchange['model']}"
    return keyed(name, api=exchange["api"], base_url="http://localhost")


@cache
def recordings():
    """Each file's name and its exchanges, in order."""
    return {
        f"{path.parent.name}/{path.stem}": json.loads(path.read_bytes())["exchanges"]
        for path in sorted(FOLDER.glob("*/*.json"))
    }


def exchanges(keep=lambda exchange: True):
    """The exchanges that `keep` accepts, as pytest parameters."""
    return [
        pytest.param(exchange, id=f"{name}-{index}")
        for name, recording in recordings().items()
        for index, exchange in enumerate(recording)
        if keep(exchange)
    ]


TERMINAL = (
    r'"type": ?"(message_stop|response\.(completed|incomplete|failed))"|^data: ?\[DONE\]|"finishReason"'
)


def frames(exchange):
    return [frame for frame in re.split(r"\r?\n\r?\n", exchange["sse"]) if frame.strip()]


def streams(exchange):
    """Some fixtures hold several replies' streams, one after the other."""
    found = [[]]
    for frame in frames(exchange):
        found[-1].append(frame)
        if exchange["api"] != "gemini" and re.search(TERMINAL, frame, re.M):
            found.append([])
    return [stream for stream in found if events_in(stream)]


def events_in(stream):
    data = (line[5:].strip() for frame in stream for line in frame.split("\n") if line.startswith("data:"))
    return [json.loads(line) for line in data if line != "[DONE]"]


def response_of(stream):
    content = "".join(f"{frame}\n\n" for frame in stream)
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=content)
