"""Where a request in this format is posted, and its headers."""

from midline.adapters.adapter import Draft

_VERSION = "2026-10-21"
_VERSION_WITH_SAMPLING = "2023-06-01"  # the current version refuses temperature and top_p


def path(draft: Draft) -> str:
    return "/v1/messages"


def headers(draft: Draft) -> dict[str, str]:
    request = draft.request
    samples = request.temperature is not None or request.top_p is not None or "top_k" in request.extra_body
    version = request.target.profile.api_version or (_VERSION_WITH_SAMPLING if samples else _VERSION)
    betas = ",".join(sorted(draft.features))
    return {"anthropic-version": version} | ({"anthropic-beta": betas} if betas else {})
