"""Who is called, and what each provider and model accepts, as data."""

from midline.targets.profile import Effort, Profile
from midline.targets.route import Route
from midline.targets.target import Target

__all__ = ["Effort", "Profile", "Route", "Target"]
