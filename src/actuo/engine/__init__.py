"""Runs a model for inference, as fast as its device allows."""

from actuo.engine.engine import Engine

__all__ = ["Engine"]
