"""Work that is done once for a message, or once for a history, and found again by the next request.

A cached function takes all that its result depends on as arguments, and those are compared to see whether a
remembered result still holds. So no condition can be forgotten.
"""

from midline.ir.derived.keys import Variant, as_key, variant
from midline.ir.derived.memo import forget, per_message
from midline.ir.derived.scan import Scan, over_history

__all__ = ["Scan", "Variant", "as_key", "forget", "over_history", "per_message", "variant"]
