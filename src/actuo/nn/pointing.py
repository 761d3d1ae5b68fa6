"""Cameras that learn from boxes to point at the thing that the instruction names.

From actions alone, a small network takes very long to link a word to a place in the picture, and learns its
demonstrations by heart first. Told which cell of a heatmap is right, it takes a few hundred steps. Boxes are
only ever targets: a policy is not given them.
"""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from actuo.batch import Observation, Shapes
from actuo.nn.encoders import CameraEncoder, ObservationEncoder, VisionConfig, spatial_softmax

_EXPECTATION_WIDTH = 64
_SHARPNESS = 4.0  # At first the expected place spans about half of the picture.


class PointingEncoder(ObservationEncoder):
    """A camera's first keypoint is the target. The features under it are read too, to tell how it lies."""

    def __init__(self, vision: VisionConfig, shapes: Shapes) -> None:
        super().__init__(vision, shapes)
        for camera in self._cameras:
            camera.output = nn.Linear(camera.width + vision.widths[-1], camera.width)
        self.expectation = _Expectation(shapes) if vision.expects else None

    def forward(self, observation: Observation) -> Tensor:
        return self.look(observation)[0]

    def look(self, observation: Observation) -> tuple[Tensor, Tensor]:
        """Features [B, T, width], and logits [B, C, h, w] for the target in the newest frames."""
        text = None if self.text is None else self.text(observation.prompt)
        seen, pointers, leading = [], [], observation.images.shape[:2]
        state = observation.state.where(observation.state_mask[:, None], 0).flatten(0, 1)
        for slot, camera in enumerate(self._cameras):
            maps = camera.feature_maps(observation.images[:, :, slot], text)
            heatmaps = camera.heatmaps(maps).float()
            if self.expectation is not None:
                expected = self.expectation(state, slot, heatmaps.shape[2:])
                heatmaps = torch.cat([heatmaps[:, :1] + expected[:, None], heatmaps[:, 1:]], dim=1)
            under = (maps.flatten(2) * heatmaps[:, :1].flatten(2).softmax(dim=-1)).sum(dim=-1)
            found = torch.cat([spatial_softmax(heatmaps).flatten(1), under], dim=1)
            seen.append(camera.output(found).relu().unflatten(0, leading))
            pointers.append(heatmaps[:, 0].unflatten(0, leading)[:, -1])
        return self._join(observation, seen, text), torch.stack(pointers, dim=1)

    @property
    def _cameras(self) -> list[CameraEncoder]:
        return cast(list[CameraEncoder], list(self.cameras))


class _Expectation(nn.Module):
    """Among things that look alike, a convolution cannot tell which is meant. The state can, roughly."""

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        layers = nn.Linear(shapes.state, _EXPECTATION_WIDTH), nn.SiLU()
        self.hidden = nn.Sequential(*layers, nn.Linear(_EXPECTATION_WIDTH, _EXPECTATION_WIDTH), nn.SiLU())
        self.outputs = nn.ModuleList(nn.Linear(_EXPECTATION_WIDTH, 3) for _ in range(shapes.cameras))

    def forward(self, state: Tensor, slot: int, size: torch.Size) -> Tensor:
        """[N, S] to logits [N, h, w] for that camera: a Gaussian's, with its own centre and sharpness."""
        x, y, sharpness = self.outputs[slot](self.hidden(state)).float()[..., None, None].unbind(1)
        ys, xs = (torch.linspace(-1, 1, side, device=state.device) for side in size)
        return -_SHARPNESS * functional.softplus(sharpness) * ((xs - x).square() + (ys[:, None] - y).square())


def pointing_errors(logits: Tensor, points: Tensor) -> Tensor:
    """[B, C]: how far the softmax of `logits` [B, C, h, w] diverges from `points` [B, C, 2].

    A point is shared among the four nearest cells, so that the expected position is the point itself.
    """

    def shares(places: Tensor, cells: int) -> Tensor:
        offsets = (places * cells - 0.5).clamp(0, cells - 1)[..., None] - torch.arange(
            cells, device=places.device
        )
        return (1 - offsets.abs()).clamp(min=0)

    rows, columns = shares(points[..., 1], logits.shape[2]), shares(points[..., 0], logits.shape[3])
    wanted = (rows[..., :, None] * columns[..., None, :]).flatten(2)
    return (torch.xlogy(wanted, wanted) - wanted * logits.flatten(2).log_softmax(dim=-1)).sum(dim=-1)
