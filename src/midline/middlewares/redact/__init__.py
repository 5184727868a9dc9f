from midline.middlewares.redact.destination import Destination
from midline.middlewares.redact.middleware import Redact

__all__ = ["Destination", "Redact"]
