"""Fitting a JSON Schema to a target. `dialects` has the vendors' rules, and `fit` the order of the steps."""

from midline.adapters.base.encoding.schema.as_written import fingerprint, is_as_written
from midline.adapters.base.encoding.schema.dialects import DIALECTS
from midline.adapters.base.encoding.schema.fit import Fitted, Use, fit_schema
from midline.adapters.base.encoding.schema.limits import Allowance

__all__ = ["DIALECTS", "Allowance", "Fitted", "Use", "fingerprint", "fit_schema", "is_as_written"]
