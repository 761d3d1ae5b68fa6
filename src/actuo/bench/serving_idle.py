"""Serves a policy's metadata with no model behind it, so that all of a call's time is overhead."""

import logging
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from actuo.interface import Policy
from actuo.loading import load_policy
from actuo.serving.server import serve_until_stopped
from actuo.serving.settings import Settings


class _Idle(Policy):
    def __init__(self, source: str) -> None:
        self.metadata = load_policy(source).metadata
        self._actions = np.zeros(self.metadata["noise_shape"], np.float32)

    def infer(self, observation: Mapping[str, Any], **_: Any) -> dict[str, Any]:
        return {"actions": self._actions, "policy_timing": {"infer_ms": 0.0}}


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("actuo").setLevel(logging.INFO)
    serve_until_stopped(lambda: _Idle(sys.argv[1]), Settings(port=0))
