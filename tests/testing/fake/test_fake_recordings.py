"""The fake's verdicts against those of the real providers."""

import re

from midline.testing.fake import FakeProvider

from recordings import needs_recordings, recordings

pytestmark = needs_recordings

# These depend on the vendor's catalogue, or on what lies behind a URL.
UNKNOWABLE = re.compile(r"model_not_found|not_found_error|Cannot fetch content|unsupported_file")


def verdicts(accepted):
    fake = FakeProvider()
    return [
        (
            f"{name}-{index}",
            exchange,
            fake.judge(exchange["api"], body, model=exchange["model"], signatures=False),
        )
        for name, recording in recordings().items()
        for index, exchange in enumerate(recording)
        if (body := exchange["request"])
        and (exchange["status"] == 200 if accepted else exchange["status"] in (400, 404))
    ]


def test_accepts_what_providers_accepted():
    accepted = verdicts(accepted=True)
    assert accepted
    assert {name: refusal for name, _, refusal in accepted if refusal} == {}


def test_refuses_what_providers_refused_and_for_the_same_reason():
    refused = [row for row in verdicts(accepted=False) if not UNKNOWABLE.search(str(row[1]["reply"]))]
    assert refused
    for name, exchange, refusal in refused:
        assert refusal, name
        assert refusal.split()[:3] == exchange["reply"]["error"]["message"].split()[:3], name
