"""Brings any camera frame to one form. Training and inference both go through `fit_image`."""

import numpy as np

from actuo.errors import ActuoError

MAX_PIXELS = 8192 * 8192  # A larger frame is refused.


def as_uint8(pixels: np.ndarray, what: str) -> np.ndarray:
    """Values of any shape in 0-1 or 0-255, as bytes. `what` names them in errors."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "iuf" or pixels.size == 0:
        raise ActuoError(f"{what} holds {pixels.dtype} {pixels.shape}, not pixels. Send uint8 RGB.")
    low, high = pixels.min(), pixels.max()
    if not (low >= -0.01 and high <= 255.5):  # Also true of NaN.
        raise ActuoError(f"{what} spans {low:g} to {high:g}. Send pixels in 0-255, or as floats in 0-1.")
    if pixels.dtype.kind == "f" and high <= 1.01:
        pixels = pixels * np.float32(255)
    elif high < 8 and np.any(pixels % 1):
        raise ActuoError(f"{what} peaks at {high:g}: neither 0-1 nor plainly 0-255. Send uint8 pixels.")
    return np.rint(pixels).clip(0, 255).astype(np.uint8)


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


def fit_image(frame: np.ndarray, size: int) -> np.ndarray:
    """uint8 [H, W, 3] to [size, size, 3]: scaled with antialiasing, and centred on black.

    Padding keeps the geometry true, and gives the same picture when a client has already padded the frame
    to a square, as openpi's do.
    """
    height, width = frame.shape[:2]
    if height == width == size:
        return frame
    from PIL import Image  # Not part of the smallest install, which never resizes.

    rows, columns = (max(1, side * size // max(height, width)) for side in (height, width))
    top, left = (size - rows) // 2, (size - columns) // 2
    scaled = Image.fromarray(frame).resize((columns, rows), Image.Resampling.BILINEAR, reducing_gap=2.0)
    square = np.zeros((size, size, 3), dtype=np.uint8)
    square[top : top + rows, left : left + columns] = np.asarray(scaled)
    return square
