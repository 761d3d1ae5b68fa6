"""The engine on the published sizes of π0.5, Diffusion Policy and SmolVLM2: on the GPU if there is one."""

from collections.abc import Iterator
from functools import partial

import torch

from actuo.bench.figures import Figure
from actuo.bench.setup import Job, Result, Setup
from actuo.devices import has_bf16


def pi05(setup: Setup) -> Iterator[Figure]:
    job, figure = {"do": "chunk", "family": "pi05"}, partial(Figure, "pi05", "3 views, 48 tokens, 10 steps")
    # The first start finds no compiled kernels, and leaves them for the second.
    measure = partial(
        setup.run_actuo, variables={"TRITON_CACHE_DIR": str(setup.new_folder())}, side="published"
    )
    first = measure(job)
    yield from beside_peer(setup, job, figure, "chunk", first, limit_ms=15, min_ratio=2)
    if not first["fused"]:
        return
    second = measure(job | {"breadth": True})
    yield figure("ready, first start, s", first["ready_s"], limit=60)
    yield figure("ready, second start, s", second["ready_s"], limit=15)
    yield figure("then ready for batches to 32, s", second["batches_ready_s"])
    yield figure("batch 8, chunks/s", 8000 / second["batch_8_ms"], floor=90)
    yield figure("guided chunk, ms", second["guided_ms"])
    yield figure("decoded token, ms", second["token_ms"])
    if torch.cuda.get_device_capability() >= (8, 9):
        fp8 = measure(job | {"precision": "fp8"})
        yield figure("chunk, ms", fp8["ms"], limit=11, note=_note(fp8))


def diffusion(setup: Setup) -> Iterator[Figure]:
    job, figure = {"do": "chunk", "family": "diffusion"}, partial(Figure, "diffusion", "paper size, DDIM-10")
    ours = setup.run_actuo(job | {"breadth": True}, side="published")
    yield from beside_peer(setup, job, figure, "chunk", ours, 6, 5 if ours["precision"] == "bf16" else 2)
    if ours["fused"]:
        yield figure("batch 8, chunks/s", 8000 / ours["batch_8_ms"])
        yield figure("guided chunk, ms", ours["guided_ms"])


def decoding(setup: Setup) -> Iterator[Figure]:
    job, figure = {"do": "decoding"}, partial(Figure, "decoding", "SmolVLM2-256M, beside transformers")
    yield from beside_peer(setup, job, figure, "token", setup.run_actuo(job, side="published"), None, 2)


def beside_peer(
    setup: Setup,
    job: Job,
    figure: partial[Figure],
    unit: str,
    ours: Result,
    limit_ms: float | None,
    min_ratio: float,
) -> Iterator[Figure]:
    """`limit_ms` is for an H100."""
    theirs = setup.run_lerobot([job], side="published_peer")[0].get("ms")
    limit = limit_ms if torch.cuda.is_available() else None
    yield figure(f"{unit}, ms", ours["ms"], theirs, limit=limit, note=ours.get("note") or _note(ours))
    yield figure(f"{unit}s/s", 1000 / ours["ms"], theirs and 1000 / theirs, min_ratio=min_ratio)
    if theirs and not torch.cuda.is_available() and has_bf16(torch.device("cpu")):
        [rounded] = setup.run_lerobot([{**job, "bf16": True}], side="published_peer")
        yield figure(f"{unit}s/s", 1000 / ours["ms"], 1000 / rounded["ms"], note="the peer set to bf16")


def _note(result: Result) -> str:
    deviation = result.get("deviation")
    checked = "" if deviation is None else f", {deviation:.2%} from the plain model"
    return f"{result['precision']}, {'fused' if result['fused'] else 'no graphs'}{checked}"
