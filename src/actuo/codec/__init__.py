"""Robot units to model space and back. One object serves training and inference."""

from actuo.codec.codec import Codec
from actuo.codec.statistics import Scaling

__all__ = ["Codec", "Scaling"]
