"""A chat service for several tenants, which streams its answers to a browser.

    pip install fastapi uvicorn
    SERVICE_TOKENS=acme=a-long-random-token uvicorn --factory service.app:from_environment --app-dir examples

It needs ANTHROPIC_API_KEY and OPENAI_API_KEY too. Then open http://127.0.0.1:8000.
"""

import hmac
import json
import math
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.responses import FileResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

import midline
from midline import Request, TextDelta, User
from service.policy import SMALL_MODEL, pipeline_on


def create_app(pipeline: midline.Pipeline, store: midline.SQLiteStore, tokens: Mapping[str, str]) -> FastAPI:
    """The service. `tokens` has each tenant's token, by its name."""
    app = FastAPI()

    def signed_in(given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
        for tenant, token in tokens.items():
            if hmac.compare_digest(token.encode(), given.credentials.encode()):
                return tenant
        raise HTTPException(401, "The token is not known.")

    async def until_the_response_ends() -> AsyncIterator[AsyncExitStack]:
        async with AsyncExitStack() as stack:
            yield stack

    @app.get("/")
    def page() -> FileResponse:
        return FileResponse(Path(__file__).with_name("chat.html"))

    @app.get("/chats/{chat}")
    async def transcript(chat: str, tenant: Annotated[str, Depends(signed_in)]) -> list[str]:
        return [message.text for message in await store.aload(f"{tenant}/{chat}")]

    @app.post("/chats/{chat}")
    async def ask(
        chat: str,
        text: Annotated[str, Body(embed=True, min_length=1, max_length=10_000)],
        tenant: Annotated[str, Depends(signed_in)],
        stack: Annotated[AsyncExitStack, Depends(until_the_response_ends)],
    ) -> StreamingResponse:
        name, question = f"{tenant}/{chat}", User(text)
        history = await store.aload(name)
        request = Request(SMALL_MODEL, [*history, question], metadata={"tenant": tenant})
        try:  # A refusal comes as the stream is entered, while the status can still be chosen.
            stream = await stack.enter_async_context(pipeline.astream(request))
        except (midline.QuotaExceeded, midline.RateLimited) as error:
            wait = math.ceil(error.retry_after or 60)
            raise HTTPException(429, "Try again later.", {"retry-after": str(wait)}) from error
        except midline.CallError as error:
            raise HTTPException(502, "No model could answer.") from error

        async def lines() -> AsyncIterator[str]:
            try:
                async for event in stream:
                    if isinstance(event, TextDelta):
                        yield json.dumps({"text": event.text}) + "\n"
                await store.aappend(name, [question, stream.reply], after=len(history))
            except midline.MidlineError as error:
                yield json.dumps({"error": type(error).__name__}) + "\n"

        return StreamingResponse(lines(), media_type="application/x-ndjson")

    return app


def from_environment() -> FastAPI:
    store = midline.SQLiteStore(os.environ.get("SERVICE_STORE", "service.db"))
    tokens = dict(pair.split("=", 1) for pair in os.environ["SERVICE_TOKENS"].split(","))
    return create_app(pipeline_on(store), store, tokens)
