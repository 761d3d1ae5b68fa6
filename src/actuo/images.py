"""Brings any camera frame to one form. Training and inference both go through `fit_image`."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from actuo.errors import ActuoError

MAX_PIXELS = 8192 * 8192  # A larger frame is refused.
_MAX_SIDE = 2048  # Of what a model is given.


@dataclass(frozen=True)
class Framing:
    """How frames are brought to a model's size, where that is no square or the model is imported."""

    height: int
    width: int
    stretch: bool = False  # Whether a frame of another shape is distorted to fit, and not padded.
    # None is `fit_image`. The others are the bilinear resizers of other projects: see `codec.resizing`.
    resizer: Literal["pillow", "torch", "torch-antialiased"] | None = None
    border: int = 0  # The padding's value. Only torch's floats can hold one outside 0-255.

    def __post_init__(self) -> None:
        if not all(0 < side <= _MAX_SIDE for side in self.size):
            raise ActuoError(f"A model's images must have sides from 1 to {_MAX_SIDE}, not {self.size}.")
        if self.border and self.resizer != "torch":
            raise ActuoError("Only the resizer 'torch' pads with another value than 0.")

    @staticmethod
    def of(size: "int | Framing") -> "Framing":
        return Framing(size, size) if isinstance(size, int) else size

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    def for_training(self) -> "Framing":
        """The same geometry through `fit_image`, by which the frame cache is filled."""
        return replace(self, resizer=None, border=0)


def as_uint8(pixels: np.ndarray, what: str) -> np.ndarray:
    """Values of any shape in 0-1 or 0-255, as bytes. `what` names them in errors."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "iuf" or pixels.size == 0:
        raise ActuoError(f"{what} holds {pixels.dtype} {pixels.shape}, not pixels. Send uint8 RGB.")
    low, high = pixels.min(), pixels.max()
    if not (low >= -0.01 and high <= 255.5):  # Also true of NaN.
        raise ActuoError(f"{what} spans {low:g} to {high:g}. Send pixels in 0-255, or as floats in 0-1.")
    if pixels.dtype.kind != "f":
        return pixels.astype(np.uint8)
    if 1.01 < high < 8 and np.any(pixels % 1):
        raise ActuoError(f"{what} peaks at {high:g}: neither 0-1 nor plainly 0-255. Send uint8 pixels.")
    scaled = pixels * np.float32(255 if high <= 1.01 else 1)
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def as_hwc(frames: np.ndarray, what: str) -> np.ndarray:
    """[..., H, W, C] or [..., C, H, W], in colour or grey, as [..., H, W, 3]."""
    if frames.ndim >= 3 and frames.shape[-1] not in (1, 3) and frames.shape[-3] in (1, 3):
        frames = np.moveaxis(frames, -3, -1)
    if frames.ndim < 3 or frames.shape[-1] not in (1, 3) or frames.size == 0:
        raise ActuoError(f"{what} has shape {frames.shape}. Send RGB as [H, W, 3] or [3, H, W].")
    check_pixel_count(frames.shape[-3], frames.shape[-2], what)
    return frames if frames.shape[-1] == 3 else frames.repeat(3, axis=-1)


def check_pixel_count(height: int, width: int, what: str) -> None:
    if height * width > MAX_PIXELS:
        raise ActuoError(f"{what} is {width} × {height} pixels; the limit is {MAX_PIXELS:,} a frame.")


def fit_image(frame: np.ndarray, size: int | Framing) -> np.ndarray:
    """uint8 [H, W, 3] to [size, size, 3], or a framing's size: scaled with antialiasing, centred on black.

    Padding keeps the geometry true, and gives the same picture when a client has already padded the frame
    to a square, as openpi's do.
    """
    framing, (height, width) = Framing.of(size), frame.shape[:2]
    if (height, width) == framing.size:
        return frame
    rows, columns = framing.size
    if not framing.stretch:
        rows, columns = min(rows, height * columns // width), min(columns, width * rows // height)
    return centred(resized(frame, max(1, rows), max(1, columns), reducing_gap=2.0), framing)


def resized(frame: np.ndarray, rows: int, columns: int, reducing_gap: float | None = None) -> np.ndarray:
    """Pillow's bilinear resizing of uint8 [H, W, 3], or of one plane."""
    # Colours are resized as they lie in memory: interleaving them first would take several times as long.
    if frame.ndim == 3 and frame.strides[2] < 0:
        return resized(frame[..., ::-1], rows, columns, reducing_gap)[..., ::-1]
    if frame.ndim == 3 and frame.strides[2] > abs(frame.strides[1]):
        return np.dstack([resized(frame[..., colour], rows, columns, reducing_gap) for colour in range(3)])
    from PIL import Image  # It is slow to import, and many programs never resize.

    image = Image.fromarray(frame)
    return np.asarray(image.resize((columns, rows), Image.Resampling.BILINEAR, reducing_gap=reducing_gap))


def centred(picture: np.ndarray, framing: Framing) -> np.ndarray:
    """[h, w, 3] on the framing's border. An odd pixel goes to the bottom or the right."""
    rows, columns = picture.shape[:2]
    top, left = (framing.height - rows) // 2, (framing.width - columns) // 2
    whole = np.full((*framing.size, 3), framing.border, dtype=picture.dtype)
    whole[top : top + rows, left : left + columns] = picture
    return whole
