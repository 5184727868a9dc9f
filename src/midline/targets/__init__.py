"""Who is called, and what each provider and model accepts, as data."""

from midline.targets.profile import Profile
from midline.targets.target import Target

__all__ = ["Profile", "Target"]
