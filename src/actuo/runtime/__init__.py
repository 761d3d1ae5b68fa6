"""Runs a policy on a robot, on the wall clock. Nothing here needs torch."""

from actuo.runtime.robot import Picture, Reading, Robot

__all__ = ["Picture", "Reading", "Robot"]
