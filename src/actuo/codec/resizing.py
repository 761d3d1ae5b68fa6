"""Resizes a caller's frames as the model's own training did, to the last digit for an imported one."""

import numpy as np
import torch
from torch.nn import functional

from actuo.images import Framing, centred, fit_image, resized


def pixel_type(framing: Framing) -> type:
    """LeRobot resizes floats. Rounding them to bytes would move the actions by more than any other error."""
    return np.float32 if framing.resizer in ("torch", "torch-antialiased") else np.uint8


def resize(frame: np.ndarray, framing: Framing) -> np.ndarray:
    """uint8 [H, W, 3] to the framing's size, in 0-255."""
    if framing.resizer is None or frame.shape[:2] == framing.size:
        return fit_image(frame, framing)
    rows, columns = framing.size if framing.stretch else _fitted_size(frame.shape[0], frame.shape[1], framing)
    if framing.resizer == "pillow":
        scaled = resized(frame, rows, columns)
    else:
        pixels = torch.from_numpy(frame.astype(np.float32)).permute(2, 0, 1)[None]
        antialias = framing.resizer == "torch-antialiased"
        pixels = functional.interpolate(pixels, (rows, columns), mode="bilinear", antialias=antialias)
        scaled = pixels[0].permute(1, 2, 0).numpy()
    return centred(scaled, framing)


def _fitted_size(height: int, width: int, framing: Framing) -> tuple[int, int]:
    """As openpi and LeRobot work it out, in floats: at times even the longer side is a pixel short."""
    ratio = max(height / framing.height, width / framing.width)
    return max(1, int(height / ratio)), max(1, int(width / ratio))
