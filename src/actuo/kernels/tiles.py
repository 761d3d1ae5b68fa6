"""How work is cut among a GPU's programs. Any choice gives the same result, up to rounding."""

from dataclasses import dataclass
from typing import Literal

from triton import cdiv, next_power_of_2

FEW_ROWS = 128  # With more, arithmetic sets a product's time, and the GPU's own library is faster.
KEY_BLOCK = 64

Job = Literal["heads", "branch", "expand", "convolution", "resample"]


@dataclass(frozen=True)
class Tiles:
    rows: int
    columns: int
    depth: int = 0  # Of a product's sum, per block.
    parts: int = 1
    warps: int = 4
    stages: int = 4
    prefetch: int = 1
    overlap: int = 1


def product_tiles(job: Job, rows: int, columns: int, depth: int, taps: int) -> Tiles | None:
    if rows > FEW_ROWS and job not in ("convolution", "resample"):
        return None
    block = min(128, max(16, next_power_of_2(depth)))
    tall = min(64, max(16, next_power_of_2(rows)))
    wide = {"heads": 32, "branch": 64, "expand": 64, "convolution": 64, "resample": 16}[job]
    parts = 1
    if job in ("branch", "convolution"):
        blocks, room = taps * cdiv(depth, block), max(1, 132 // (cdiv(rows, tall) * cdiv(columns, wide)))
        parts = max(count for count in range(1, min(room, 10) + 1) if blocks % count == 0)
    return Tiles(tall, wide, block, parts)


def attention_tiles(rows: int, groups: int, size: int, shared_bytes: int) -> Tiles:
    tall = min(64, max(16, next_power_of_2(rows)))
    # Shared memory holds the queries, and two stages of keys and values, at two bytes a number.
    fits = 2 * size * (tall + 4 * KEY_BLOCK) <= shared_bytes
    return Tiles(
        tall,
        KEY_BLOCK if fits else KEY_BLOCK // 2,
        parts=max(1, min(16, 132 // (groups * cdiv(rows, tall)))),
        stages=2,
    )


def row_tiles(job: str, rows: int, width: int) -> Tiles:
    return Tiles(1, 2048, warps={"merge": 2, "quantise": 16}.get(job, 4))
