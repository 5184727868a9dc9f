"""A strict, scripted stand-in for the four provider APIs.

It refuses what they refuse, signs its reasoning and bills a prompt cache. It shares no code with the
rest of midline, so that a mistake there cannot be repeated here and go unnoticed.
"""

from .billing import Bill
from .provider import Exchange, FakeProvider
from .script import Call, Fault, Say

__all__ = ["Bill", "Call", "Exchange", "FakeProvider", "Fault", "Say"]
