"""An app that posts Anthropic's format by hand."""

from deployment import PASSWORD

MESSAGES = "https://api.anthropic.com/v1/messages"
LABELLED = f"DB_PASSWORD={PASSWORD}"


def user(text):
    return {"role": "user", "content": text}


def turn(client, history, key="key", **fields):
    """The reply as a client appends it, and the codes of the notes."""
    body = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": history} | fields
    response = client.post(
        MESSAGES, json=body, headers={"x-api-key": key, "anthropic-version": "2026-10-21"}
    ).raise_for_status()
    return {"role": "assistant", "content": response.json()["content"]}, response.headers.get(
        "midline-notes", ""
    )
