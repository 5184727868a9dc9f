"""The providers in LiteLLM's catalogue, which is read as a file so that LiteLLM is not imported."""

import os
from functools import cache

from midline.basics import jsonio

_CATALOGUE = "model_prices_and_context_window_backup.json"


@cache
def catalogued_providers() -> frozenset[str]:
    from importlib.util import find_spec

    spec = find_spec("litellm")
    path = os.path.join(os.path.dirname(spec.origin), _CATALOGUE) if spec and spec.origin else ""
    if not os.path.isfile(path):
        return frozenset()
    with open(path, "rb") as file:
        rows = jsonio.parse(file.read())
    rows.pop("sample_spec", None)
    return frozenset(row["litellm_provider"] for row in rows.values() if "litellm_provider" in row)
