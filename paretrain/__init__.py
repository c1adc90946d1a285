"""Post-train language models on several objectives at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paretrain.core import TrainingError, UserError
    from paretrain.platform.evaluate import eval
    from paretrain.platform.generate import generate
    from paretrain.platform.recipe import recipes
    from paretrain.platform.train import train

__all__ = ["TrainingError", "UserError", "eval", "generate", "recipes", "train"]

_HOMES = {
    "TrainingError": "core",
    "UserError": "core",
    "eval": "platform.evaluate",
    "generate": "platform.generate",
    "recipes": "platform.recipe",
    "train": "platform.train",
}


def __getattr__(name: str) -> Any:
    """Every worker imports this package, so nothing is loaded until it is asked for."""
    if name not in _HOMES:
        raise AttributeError(f"module 'paretrain' has no attribute {name!r}")
    return getattr(import_module(f"paretrain.{_HOMES[name]}"), name)
