"""Actuo turns robot demonstrations into a policy that runs on a robot."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from actuo.errors import ActuoError

if TYPE_CHECKING:
    from actuo.data.formats import open_dataset
    from actuo.data.recording.recorder import Recorder
    from actuo.loading import load_policy

__version__ = "0.3.0"
__all__ = ["ActuoError", "Recorder", "load_policy", "open_dataset"]

# Imported on first use, so that `import actuo` is instant and needs none of the extras.
_HOMES = {
    "Recorder": "actuo.data.recording.recorder",
    "load_policy": "actuo.loading",
    "open_dataset": "actuo.data.formats",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'actuo' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
