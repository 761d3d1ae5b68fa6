"""Measures a policy: in closed loop on a task, or in open loop on recorded episodes."""
