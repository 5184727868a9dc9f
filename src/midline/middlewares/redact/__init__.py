from midline.middlewares.redact.middleware import Redact

__all__ = ["Redact"]
