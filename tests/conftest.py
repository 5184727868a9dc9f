import os
import re

import pytest

# No test may find a real key, or let LiteLLM reach for the network.
for name in list(os.environ):
    if re.search(
        r"_API_KEY|_AUTH_TOKEN|_BASE_URL|^(ANTHROPIC|AWS|AZURE|CLOUD_ML|GOOGLE|OPENAI|VERTEX(AI)?)_", name
    ):
        del os.environ[name]
os.environ |= {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
    "AWS_EC2_METADATA_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
}

pytest_plugins = ["pytester"]
collect_ignore = ["slow"]  # the long simulations run when they are named, as by `make test-slow`


@pytest.fixture(autouse=True)
def _offline(no_network):
    pass


@pytest.fixture(autouse=True, scope="session")
def _own_state_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


def pytest_make_parametrize_id(val):
    """Short and plain: syrupy cannot parse a test id that holds brackets."""
    return re.sub(r"[^\w./-]+", "_", val, flags=re.ASCII)[:48] if isinstance(val, str) else None
