"""Loading the pipeline that `--pipeline` names."""

import inspect
import os
import sys
from importlib import import_module

from midline.errors import ConfigurationError
from midline.pipeline import Pipeline


def pipeline_named(name: str) -> Pipeline:
    module, _, attribute = name.rpartition(":")
    if not module or not attribute:
        raise ConfigurationError(f"--pipeline takes module:name, such as app.llm:pipeline, not {name!r}.")
    sys.path.insert(0, os.getcwd())
    try:
        found = getattr(import_module(module), attribute)
        found = found() if callable(found) and not inspect.signature(found).parameters else found
    except Exception as error:
        raise ConfigurationError(
            f"--pipeline {name} cannot be loaded: {type(error).__name__}: {error}"
        ) from None
    if not isinstance(found, Pipeline):
        raise ConfigurationError(f"--pipeline {name} is a {type(found).__name__}, not a Pipeline.")
    return found
