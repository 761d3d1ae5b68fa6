"""Image augmentation, on whatever device the batch is on. One draw serves all of a sample's history."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def crop(frames: Tensor, window: tuple[int, int, int, int], shift: int) -> Tensor:
    """Of [B, T, H, W, 3] the `window` (top, left, height, width), moved by up to `shift` pixels each way.

    Where the window leaves the frame, the edge is repeated.
    """
    (batch, history, full_height, full_width), (top, left, height, width) = frames.shape[:4], window
    if not shift:
        return frames[:, :, top : top + height, left : left + width]
    offsets = torch.randint(-shift, shift + 1, (2, batch, 1, 1), device=frames.device)
    rows = (offsets[0] + torch.arange(top, top + height, device=frames.device)).clamp(0, full_height - 1)
    columns = (offsets[1] + torch.arange(left, left + width, device=frames.device)).clamp(0, full_width - 1)
    first_rows = full_height * torch.arange(batch * history, device=frames.device).view(batch, history, 1)
    strips = frames.reshape(-1, full_width * 3).index_select(0, (first_rows + rows).flatten())
    values = (3 * columns[..., None] + torch.arange(3, device=frames.device)).flatten(2)
    cropped = strips.view(batch, history * height, -1).gather(2, values.expand(-1, history * height, -1))
    return cropped.view(batch, history, height, width, 3)


def jitter(pixels: Tensor, strength: float) -> Tensor:
    """Changes the brightness and contrast of [B, T, P, P, 3] in 0-255. Hue is kept: prompts name colours."""
    brightness, contrast = 1 + strength * (
        2 * torch.rand(2, len(pixels), 1, 1, 1, 1, device=pixels.device) - 1
    )
    grey = pixels.mean(dim=(1, 2, 3, 4), keepdim=True)
    return (pixels * (brightness * contrast)).add_(brightness * (1 - contrast) * grey).clamp_(0, 255)


def warp(pixels: Tensor, share: float, degrees: float) -> Tensor:
    """Float [N, P, P, 3]: a random window with that `share` of the side, turned by up to `degrees`."""
    x, y, turn = 2 * torch.rand(3, len(pixels), device=pixels.device) - 1
    cosine, sine = (share * wave(turn * math.radians(degrees)) for wave in (torch.cos, torch.sin))
    window = torch.stack([cosine, -sine, x * (1 - share), sine, cosine, y * (1 - share)], dim=1)
    images = pixels.permute(0, 3, 1, 2)
    with torch.autocast(pixels.device.type, enabled=False):  # In bf16, places would be off by a pixel.
        grid = functional.affine_grid(window.view(-1, 2, 3), list(images.shape), align_corners=False)
        return functional.grid_sample(images, grid, align_corners=False).permute(0, 2, 3, 1)
