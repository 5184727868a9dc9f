"""The floor for a gateway: uvicorn and aiohttp pass bytes on, and nothing reads them.

Usage: bare_relay.py UPSTREAM --host HOST --port PORT
"""

import sys
from functools import cache

import aiohttp
import uvicorn

upstream, _, host, _, port = sys.argv[1:]
session = cache(aiohttp.ClientSession)


async def relay(scope, receive, send):
    body, message = b"", {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body += message["body"]
    async with session().request(scope["method"], upstream + scope["path"], data=body) as response:
        await send({"type": "http.response.start", "status": response.status})
        while chunk := await response.content.readany():
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


uvicorn.run(relay, host=host, port=int(port), http="h11", lifespan="off", access_log=False)
