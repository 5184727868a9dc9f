"""The pipeline as a server, for clients in any language."""

from midline.proxy.gateway.app import gateway

__all__ = ["gateway"]
