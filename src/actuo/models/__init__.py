"""One file per family of models."""

from actuo.models.base import Model
from actuo.models.diffusion import Diffusion
from actuo.models.flow import Flow
from actuo.models.pi05 import Pi05
from actuo.models.regression import Regression
from actuo.models.rt2 import Rt2

FAMILIES: dict[str, type[Model]] = {
    "regression": Regression,
    "diffusion": Diffusion,
    "flow": Flow,
    "rt2": Rt2,
    "pi05": Pi05,
}
