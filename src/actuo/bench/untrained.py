"""Policies of any family and preset with random weights, which do not change the time of a chunk."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from actuo.bench.published import SMOLVLM2, random_model
from actuo.checkpoint import save_checkpoint
from actuo.data.dataset import PROMPT, SUBTASK, Dataset, Episode
from actuo.data.describe import describe
from actuo.data.frames import ArrayFrames
from actuo.data.table import Table
from actuo.embodiment import Embodiment
from actuo.recipes import Choices, make_plan, vla
from actuo.recipes.vla_presets import expert_for
from actuo.training.plan import fit_manifest
from actuo.training.sources import Source

_FRAMES = 64
_SPREAD = 0.02


def untrained(
    folder: Path, family: str, embodiment: Embodiment, near: np.ndarray | float = 0.0, **choices: Any
) -> Path:
    """Saves one in `folder`. Its states and actions lie `near` those values. `choices` are `train`'s."""
    is_smol = choices.get("preset") == "smol"
    if is_smol:  # The compact recipe on that preset's sizes, since its own backbone is a download.
        choices = {"image_size": 512, "horizon": 16 if family == "pi05" else 1}
    sources = [_made_up(folder, embodiment, near, family in vla.FAMILIES)]
    manifest = fit_manifest(make_plan(family, sources, Choices(**choices)), sources)
    if is_smol:
        expert = {"expert": expert_for(SMOLVLM2.language), "sampling_steps": 10} if family == "pi05" else {}
        manifest = replace(manifest, model=replace(manifest.model, backbone=SMOLVLM2, **expert))
    save_checkpoint(folder, manifest, random_model(manifest), step=0)
    return folder


def _made_up(folder: Path, embodiment: Embodiment, near: np.ndarray | float, worded: bool) -> Source:
    generator, parts = np.random.default_rng(0), (*embodiment.state, *embodiment.action)
    columns = {p.key: near + generator.uniform(-_SPREAD, _SPREAD, (_FRAMES, p.columns.stop)) for p in parts}
    if worded:
        columns[PROMPT] = np.full(_FRAMES, "pack the tea", object)
        columns[SUBTASK] = np.array(["pick up the tea", "put it in the bag"], object).repeat(_FRAMES // 2)
    frames = np.zeros((_FRAMES, 96, 96, 3), np.uint8)
    cameras = {camera.key: ArrayFrames(frames, 0, camera.key) for camera in embodiment.cameras}
    episodes = [Episode(0, _FRAMES, lambda: columns, dict(cameras))]
    embodiment = describe(Dataset(folder, "made-up", episodes), embodiment)
    return Source(folder, embodiment, Table(episodes, embodiment), None, 1.0, ())
