from midline.middlewares.redact.middleware import Redact
from midline.middlewares.redact.rule import Destination

__all__ = ["Destination", "Redact"]
