"""Training steps through the real learner, with random weights and made-up batches."""

import logging
import statistics
import time
from collections.abc import Iterator
from functools import partial

import torch

from actuo.batch import Batch, Observation, Shapes
from actuo.bench.engine import beside_peer
from actuo.bench.figures import Figure
from actuo.bench.setup import Result, Setup
from actuo.bench.sides import PROMPT_TOKENS, QuickWeights
from actuo.devices import pick_device
from actuo.models import Diffusion, Model, Pi05
from actuo.models.chunk import NetworkConfig
from actuo.models.diffusion import DiffusionConfig
from actuo.models.pi05 import Pi05Config
from actuo.nn.backbone import PALIGEMMA
from actuo.nn.encoders import VisionConfig
from actuo.nn.expert import GEMMA_300M
from actuo.training import tuning
from actuo.training.learner import Learner
from actuo.training.machine import Machine
from actuo.training.plan import Schedule
from actuo.training.ranks import join_ranks

logger = logging.getLogger(__name__)

PAPER_DIFFUSION = DiffusionConfig(
    NetworkConfig("unet", width=512, depth=3),
    VisionConfig((64, 128, 256, 512), blocks=2, stem="classic", crop=84 / 96, shift=6 / 96, jitter=0.0),
)
PAPER_PI05 = Pi05Config(PALIGEMMA, GEMMA_300M)
_PUSHT = Shapes(state=2, action=2, cameras=1, history=2, horizon=16, image_size=96)
_TWO_VIEWS = Shapes(state=32, action=32, cameras=2, history=1, horizon=50, image_size=224, instruction=True)
_LORA_RANK = 16
_PI05_GB = 70  # Of GPU memory, for full fine-tuning.


def diffusion(setup: Setup) -> Iterator[Figure]:
    job = {"do": "time_diffusion", "batch_size": 64}
    figure = partial(Figure, "train-diffusion", "paper size, batch 64")
    ours = setup.run_actuo(job | {"steps": 50 if torch.cuda.is_available() else 3}, side="training")
    yield from beside_peer(setup, job, figure, "step", ours, limit_ms=15, min_ratio=2)


def pi05(setup: Setup) -> Iterator[Figure]:
    if _has_gpu("train-pi05", _PI05_GB):
        job = {"do": "time_pi05", "batch_size": 32}
        ours = setup.run_actuo(job, side="training")
        theirs = setup.run_lerobot([job], side="published_peer")[0].get("ms")
        rates = 32_000 / ours["ms"], theirs and 32_000 / theirs
        note = f"{ours['note']}; {ours['peak_gb']:.0f} GB"
        yield Figure("train-pi05", "batch 32, 2 views", "samples/s", *rates, floor=40, note=note)


def lora(setup: Setup) -> Iterator[Figure]:
    if _has_gpu("train-lora", 16):
        ours = setup.run_actuo({"do": "time_pi05", "batch_size": 8, "rank": _LORA_RANK}, side="training")
        case = ("train-lora", f"π0.5, rank {_LORA_RANK}, batch 8, 2 views")
        yield Figure(*case, "peak memory, GB", ours["peak_gb"], limit=16, note=ours["note"])
        yield Figure(*case, "samples/s", 8000 / ours["ms"])


def time_diffusion(batch_size: int, steps: int) -> Result:
    with pick_device(), QuickWeights():
        model = Diffusion(PAPER_DIFFUSION, _PUSHT)
    return time_steps(model, Schedule(200_000, batch_size, 1e-4, 1e-6, warmup=500, ema=0.9999), steps)


def time_pi05(batch_size: int, rank: int = 0) -> Result:
    """By the flow loss alone, as LeRobot and openpi fine-tune."""
    with pick_device():
        model = Pi05(PAPER_PI05, _TWO_VIEWS)
    # Its gates start closed, and gradients that are all zero would be quicker to multiply than real ones.
    torch.nn.init.normal_(model.expert.modulation.weight, std=0.02)
    if rank:
        tuning.adapt(model, rank, untrained=(), bf16=True)
        model.cpu()  # Where a run adds its adapters, so the GPU never holds the base in float32.
    schedule = Schedule(30_000, batch_size, 2.5e-5, 1e-10, warmup=1000, betas=(0.9, 0.95), ema=0)
    return time_steps(model, schedule, steps=8)


def time_steps(model: Model, schedule: Schedule, steps: int) -> Result:
    """The median of whole steps, each from a batch in the host's memory until the device has finished."""
    with join_ranks(None) as ranks:
        on_gpu = ranks.device.type == "cuda"
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        learner = Learner(model, schedule, ranks, Machine())
        warm_ups, times = 4 if on_gpu else 1, []
        for step in range(warm_ups + steps):
            batch = made_up_batch(model.shapes, schedule.batch_size)
            began = time.perf_counter()
            loss = float(sum(learner.step(batch, step).values()))
            times.append(time.perf_counter() - began)
    note = f"{learner.manner}; warm-up {sum(times[:warm_ups]):.0f} s; loss {loss:.2f}"
    peak_gb = torch.cuda.max_memory_reserved() / 1e9 if on_gpu else 0.0
    return {"ms": 1000 * statistics.median(times[warm_ups:]), "peak_gb": peak_gb, "note": note}


def made_up_batch(shapes: Shapes, size: int) -> Batch:
    def real(width: int) -> torch.Tensor:
        return torch.ones(size, width, dtype=torch.bool)

    frames = (size, shapes.history, shapes.cameras, shapes.image_size, shapes.image_size, 3)
    observation = Observation(
        state=torch.randn(size, shapes.history, shapes.state),
        state_mask=real(shapes.state),
        images=torch.randint(256, frames, dtype=torch.uint8),
        camera_mask=real(shapes.cameras),
        prompt=torch.randint(1, 256, (size, PROMPT_TOKENS * shapes.instruction)),
        tags=torch.zeros(size, 2, dtype=torch.int64),
        action_mask=real(shapes.action),
    )
    actions = torch.randn(size, shapes.horizon, shapes.action)
    return Batch(observation, actions, real(shapes.horizon), actions[:, -1].clone())


def _has_gpu(case: str, gigabytes: int) -> bool:
    if torch.cuda.is_available() and torch.cuda.get_device_properties(0).total_memory >= gigabytes * 1e9:
        return True
    logger.info("%s is not measured: it needs a GPU with %d GB.", case, gigabytes)
    return False
