"""From a slow policy's targets to smooth, limited joint motion. Nothing here needs torch."""

from actuo.control.actions import delta_pose_action
from actuo.control.arm import Arm, Gripper, load_arm
from actuo.control.catalogue import ARMS
from actuo.control.controller import Command, Controller, Settings
from actuo.control.kinematics import Pose, joints_for
from actuo.control.laws import PID, CartesianImpedance, JointImpedance
from actuo.control.limits import Box, Limits
from actuo.control.monitor import Monitor
from actuo.control.simulation import SimulatedArm

__all__ = [
    "ARMS",
    "PID",
    "Arm",
    "Box",
    "CartesianImpedance",
    "Command",
    "Controller",
    "Gripper",
    "JointImpedance",
    "Limits",
    "Monitor",
    "Pose",
    "Settings",
    "SimulatedArm",
    "delta_pose_action",
    "joints_for",
    "load_arm",
]
