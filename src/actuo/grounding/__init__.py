"""A high level that finds the named thing in a large picture, over any chunk policy as the low level.

Names never reach the low level. It is told a step, such as "pick up the target", and where the target lies,
so it needs no demonstration of the thing that it handles.
"""

# What the low level has beside the robot's own keys.
TARGET_KEY = "actuo/target"  # In its state: the target's x and y, as shares of the high level's picture.
DONE_KEY = "actuo/done"  # Its last action: 1 once its step is over, and else 0.
