"""Where a request in this format is posted."""

from urllib.parse import quote

from midline.adapters.adapter import Draft


def path(draft: Draft) -> str:
    target = draft.request.target
    model = quote(target.model.removeprefix("models/"), safe="")
    method = "streamGenerateContent?alt=sse" if draft.stream else "generateContent"
    return f"/{target.profile.api_version or 'v1'}/models/{model}:{method}"
