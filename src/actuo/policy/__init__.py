"""A model with its codecs: NumPy in and out, in robot units."""

from actuo.policy.local import LocalPolicy

__all__ = ["LocalPolicy"]
