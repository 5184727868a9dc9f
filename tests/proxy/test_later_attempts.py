"""A client's stream that one attempt has opened and another finishes."""

import pytest

import midline
from midline.middlewares import Fallback
from midline.testing import FakeProvider, Fault, Interception

from support import CLAUDE

openai = pytest.importorskip("openai")


class Holds(midline.Middleware):
    def on_reply(self, reply, request):
        return reply


@pytest.mark.parametrize("other", ["openai/gpt-5.5", CLAUDE])
def test_openais_sdk_takes_it_for_one_reply(other):
    fake = FakeProvider([Fault.cut(), "The second."])
    client = Interception(midline.standard(Fallback(other), Holds()), fake).client
    with openai.OpenAI(api_key="k", http_client=client).responses.stream(
        model="gpt-5.6", input="Hi"
    ) as stream:
        assert stream.get_final_response().output_text == "The second."
