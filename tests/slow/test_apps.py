"""Apps on other SDKs and frameworks, unchanged but for their HTTP client. The provider is simulated."""

import httpx2
import pytest

import midline

import apps
from deployment import Deployment, pipeline

APPS = {
    "openai-responses": ("openai", apps.openai_responses),
    "openai-chat": ("openai", apps.openai_chat),
    "anthropic": ("anthropic", apps.anthropic_messages),
    "anthropic-runner": ("anthropic", apps.anthropic_runner),
    "google-genai": ("google.genai", apps.google_genai),
    "openai-agents": ("agents", apps.openai_agents),
    **{
        f"pydantic-ai-{m}": ("pydantic_ai", apps.pydantic_ai(m)) for m in (apps.CLAUDE, apps.GPT, apps.GEMINI)
    },
    "pydantic-ai-chat": ("pydantic_ai", apps.pydantic_ai(apps.DEEPSEEK)),
    **{
        f"langchain-{m}": ("langchain", apps.langchain(m))
        for m in (apps.CLAUDE, apps.GPT, apps.GEMINI, apps.DEEPSEEK)
    },
}


class Restarting(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Each request meets a new pipeline and client, which share only the file."""

    def __init__(self, options):
        self._options = options

    def handle_request(self, request):
        return midline.http_client(pipeline(), **self._options)._transport.handle_request(request)

    async def handle_async_request(self, request):
        transport = midline.async_http_client(pipeline(), **self._options)._transport
        return await transport.handle_async_request(request)


def run(app, clients, stream, trims):
    deployment = Deployment()
    with deployment.fake.serve() as url, clients[0]:
        try:
            return deployment, app(apps.Setting(url, *clients, stream, deployment.shell, trims))
        except Exception as error:
            return deployment, error


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", ["steady", "restarting", "trimming"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", APPS)
def test_an_app_keeps_its_reasoning_and_cache_and_never_sends_the_secret(name, stream, way, tmp_path):
    module, app = APPS[name]
    pytest.importorskip(module)
    trims = way == "trimming"
    if trims and app is apps.anthropic_runner:
        pytest.skip("the runner owns its history")
    options = {
        "store": tmp_path / "side.db",
        "provider": "deepseek" if "chat" in name or "deepseek" in name else None,
    }
    if way == "restarting":
        clients = (
            httpx2.Client(transport=Restarting(options)),
            httpx2.AsyncClient(transport=Restarting(options)),
        )
    else:
        clients = midline.http_client(pipeline(), **options), midline.async_http_client(pipeline(), **options)
    unpooled = {"limits": httpx2.Limits(max_keepalive_connections=0)}
    direct, _ = run(app, (httpx2.Client(**unpooled), httpx2.AsyncClient(**unpooled)), stream, trims)
    deployment, answer = run(app, clients, stream, trims)
    if isinstance(answer, Exception):
        raise answer
    deployment.assert_task_is_done(answer)
    deployment.assert_each_request_has_the_policy_and_no_password()
    deployment.assert_reasoning_and_cache_hold(direct, trims=trims)
