"""Image augmentation, on whatever device the batch is on. One draw serves all of a sample's history."""

import torch
from torch import Tensor


def crop(frames: Tensor, size: int, shift: int) -> Tensor:
    """[B, T, P, P, 3] to [B, T, size, size, 3]: the central window, moved by up to `shift` pixels each way.

    Where the window leaves the frame, the edge is repeated.
    """
    batch, history, side = frames.shape[:3]
    margin = (side - size) // 2
    if not shift:
        return frames[:, :, margin : margin + size, margin : margin + size]
    offsets = torch.randint(-shift, shift + 1, (2, batch, 1, 1), device=frames.device)
    rows, columns = (offsets + torch.arange(margin, margin + size, device=frames.device)).clamp(0, side - 1)
    first_rows = side * torch.arange(batch * history, device=frames.device).view(batch, history, 1)
    strips = frames.reshape(-1, side * 3).index_select(0, (first_rows + rows).flatten())
    values = (3 * columns[..., None] + torch.arange(3, device=frames.device)).flatten(2)
    window = strips.view(batch, history * size, side * 3).gather(2, values.expand(-1, history * size, -1))
    return window.view(batch, history, size, size, 3)


def jitter(pixels: Tensor, strength: float) -> Tensor:
    """Changes the brightness and contrast of [B, T, P, P, 3] in 0-255. Hue is kept: prompts name colours."""
    brightness, contrast = 1 + strength * (
        2 * torch.rand(2, len(pixels), 1, 1, 1, 1, device=pixels.device) - 1
    )
    grey = pixels.mean(dim=(1, 2, 3, 4), keepdim=True)
    return (pixels * (brightness * contrast)).add_(brightness * (1 - contrast) * grey).clamp_(0, 255)
