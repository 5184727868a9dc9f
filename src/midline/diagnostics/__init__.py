"""Why a request misses the prompt cache, worked out offline. Token counts are estimates."""

from midline.diagnostics.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
