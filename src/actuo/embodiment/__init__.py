"""A frozen description of one robot, shared by data, codec, environments and server."""

from actuo.embodiment.description import Camera, Conventions, Embodiment, View
from actuo.embodiment.files import built_in_names, load_embodiment
from actuo.embodiment.parts import MAX_PART_SIZE, UNITS, Part, join_parts, split_parts, total_size

__all__ = [
    "MAX_PART_SIZE",
    "UNITS",
    "Camera",
    "Conventions",
    "Embodiment",
    "Part",
    "View",
    "built_in_names",
    "join_parts",
    "load_embodiment",
    "split_parts",
    "total_size",
]
