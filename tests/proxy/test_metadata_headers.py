"""Chosen headers of a client, as the metadata that middlewares see."""

import httpx2
import pytest

import midline
from midline import ConfigurationError
from midline.cli import main
from midline.middlewares import AmbientContext
from midline.testing import FakeProvider, MemoryStore, Say, connect

from sdks import HI, client_on, sdk
from serving import needs_serve

TOKEN = "a-token-for-the-blue-team"
ASKED = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": HI}


def watching(*middlewares):
    seen = []
    return midline.standard(lambda request: seen.append(request) or request, *middlewares), seen


def test_a_header_for_each_request_reaches_middlewares_and_costs_neither_memory_nor_reasoning():
    pipeline, seen = watching(AmbientContext(id=lambda request: request.metadata["id"]))
    fake = FakeProvider([Say(f"Answer {n}", reasoning="Hm." if n % 2 else None) for n in range(5)])
    chosen = {"X-Request-Id": "id", "anthropic-version": "version"}
    client, history = (
        sdk("anthropic", client_on(fake, pipeline, tenant="acme", metadata_headers=chosen)),
        [*HI],
    )
    for n in range(5):
        reply = client.messages.create(
            **ASKED | {"messages": history}, extra_headers={"x-request-id": f"id-{n}"}
        )
        history += {"role": "assistant", "content": reply.content}, {"role": "user", "content": "And?"}
    last = fake.exchanges[-1]
    assert seen[-1].metadata.thaw() == {
        "id": "id-4",
        "version": last.headers["anthropic-version"],
        "tenant": "acme",
    }
    assert ("x-request-id" in last.headers, "anthropic-version" in last.headers) == (False, True)
    assert [n for n in range(5) if f"id-{n}".encode() in last.content] == [1, 3, 4]
    assert (last.reasoning_kept, last.reasoning_dropped) == (2, 0)
    assert seen[-1].messages[1] is seen[-2].messages[1]
    assert seen[-1].target == seen[0].target


@pytest.mark.parametrize(
    "chosen",
    [
        *(
            "Authorization",
            "x-api-key",
            "cookie",
            "x-amz-security-token",
            "x-portkey-key",
            "cf-access-jwt-assertion",
        ),
        *("Tenant", {"x-team": "tenant"}, {"x-team": 7}, "x team"),
    ],
)
def test_a_credential_or_the_tenant_cannot_be_chosen(chosen):
    with pytest.raises(ConfigurationError):
        midline.http_client(store=MemoryStore(), metadata_headers=chosen)


@pytest.mark.parametrize("value", ["x" * 257, f"Bearer {TOKEN}"])
def test_a_value_that_is_too_long_or_holds_the_key_is_refused(value):
    fake = FakeProvider()
    response = client_on(fake, metadata_headers=["x-user"]).post(
        "https://api.anthropic.com/v1/messages", json=ASKED, headers={"x-api-key": TOKEN, "x-user": value}
    )
    assert (response.status_code, len(fake.exchanges), value in response.text) == (400, 0, False)


@needs_serve
@pytest.mark.anyio
async def test_a_gateway_gives_the_headers_beside_a_tokens_tenant():
    (pipeline, seen), fake = watching(), FakeProvider()
    app = midline.gateway(
        connect(pipeline, fake),
        store=MemoryStore(),
        tokens={"blue": TOKEN},
        keys={"anthropic": "lent"},
        metadata_headers=["X-User"],
    )
    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1")
    for user, status in ("ann", 200), (TOKEN, 400):
        headers = {"x-api-key": TOKEN, "x-user": user, "tenant": "red", "anthropic-version": "2023-06-01"}
        assert (
            await client.post("/anthropic/v1/messages", json=ASKED, headers=headers)
        ).status_code == status
    assert [request.metadata.thaw() for request in seen] == [{"x-user": "ann", "tenant": "blue"}]
    assert "x-user" not in fake.exchanges[0].headers


@needs_serve
def test_the_command_takes_the_option(capsys, tmp_path):
    assert main(["serve", "--store", str(tmp_path / "store.db"), "--metadata-header", "x-team=tenant"]) != 0
    assert "metadata 'tenant'" in capsys.readouterr().err
