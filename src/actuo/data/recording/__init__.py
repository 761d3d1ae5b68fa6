"""Writes LeRobot v3.0 datasets, one episode at a time."""
