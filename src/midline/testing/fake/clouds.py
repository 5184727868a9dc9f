"""Requests to Claude on Bedrock's runtime and on Vertex, as the Messages requests that they stand for."""

import json
import re

import httpx2

from .request import parse, require

_INVOKE = r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$"
_PREDICT = r"/publishers/anthropic/models/(?P<model>[^/]+):(?:raw|streamRaw)Predict$"
_OLD_VERSIONS = ("bedrock-2023-05-31", "vertex-2023-10-16")


def as_messages(http: httpx2.Request) -> httpx2.Request:
    """Any other request is returned as it is. A stream is then answered as server-sent events."""
    invoked = re.search(_INVOKE, http.url.path)
    if not (match := invoked or re.search(_PREDICT, http.url.path)):
        return http
    body, headers = parse(http.content), http.headers.copy()
    for field in ("model", "stream") if invoked else ("model", "anthropic_beta"):
        require(field not in body, f"{field}: Extra inputs are not permitted")
    version = body.pop("anthropic_version", None)
    require(version, "anthropic_version: Field required")
    headers["anthropic-version"] = "2023-06-01" if version in _OLD_VERSIONS else str(version)
    if invoked:
        headers.pop("anthropic-beta", None)
        if betas := body.pop("anthropic_beta", None):
            headers["anthropic-beta"] = ",".join(betas)
        if invoked["stream"]:
            body["stream"] = True
    content = json.dumps(body | {"model": match["model"]}).encode()
    return httpx2.Request("POST", http.url.copy_with(path="/v1/messages"), headers=headers, content=content)
