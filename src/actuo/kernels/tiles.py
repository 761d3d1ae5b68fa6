"""How work is cut among a GPU's programs, as tuned on an H100. Any choice gives the same, up to rounding."""

from dataclasses import dataclass
from typing import Literal

from triton import cdiv, next_power_of_2

FEW_ROWS = 128  # With more, arithmetic sets a product's time, and the GPU's own library is mostly faster.
KEY_BLOCK = 64
_PROCESSORS = 132
_HOPPER_SHARED_BYTES = 227 << 10

Job = Literal["heads", "branch", "expand", "convolution", "resample"]


@dataclass(frozen=True)
class Tiles:
    rows: int
    columns: int
    depth: int = 0  # Of a product's sum, per block.
    parts: int = 1
    warps: int = 4
    stages: int = 4


# For kernels that take a row to a program.
ROW, ONE_WARP, GROUP, WHOLE_ROW = (Tiles(1, 2048, warps=warps) for warps in (4, 1, 8, 16))


def norm_tiles(width: int) -> Tiles:
    return GROUP if width >= 2048 else ROW


def product_tiles(
    job: Job, rows: int, columns: int, depth: int, taps: int, shared_bytes: int
) -> Tiles | None:
    """None leaves it to the library."""
    roomy = shared_bytes >= _HOPPER_SHARED_BYTES
    if rows > FEW_ROWS and job not in ("convolution", "resample"):
        # Three pictures' deep, narrow products have too few tiles for the GPU, unless their sums are halved.
        halves = job == "branch" and depth > 4096 and cdiv(depth, 64) % 2 == 0
        if roomy and halves and 640 < rows <= 896 and columns <= 2048:
            return Tiles(128, 256 if columns > 1152 else 128, 64, parts=2, warps=8)
        return None
    tall, block = _side(rows, 64), _side(depth, 128)
    wide = {"heads": 32, "branch": 32, "expand": 64, "convolution": 64, "resample": 16}[job]
    if job in ("heads", "expand"):
        return Tiles(tall, wide, min(block, 64), stages=8 if roomy else 4)
    if job == "resample":
        return Tiles(tall, wide, 512, stages=3) if depth >= 512 and tall == 16 else Tiles(tall, wide, block)
    blocks, room = taps * cdiv(depth, block), _room(cdiv(rows, tall) * cdiv(columns, wide), most=10)
    parts = max(count for count in range(1, room + 1) if blocks % count == 0)
    return Tiles(tall, wide, block, parts, stages=5 if job == "branch" else 4)


def attention_tiles(rows: int, groups: int, size: int, shared_bytes: int) -> Tiles:
    tall = _side(rows, 64)
    parts = _room(groups * cdiv(rows, tall), most=16)
    if (tall, size) == (64, 256) and shared_bytes >= _HOPPER_SHARED_BYTES:
        return (
            Tiles(64, 128, parts=parts, warps=8, stages=1)
            if parts > 4
            else Tiles(64, 64, parts=parts, stages=3)
        )
    # Shared memory holds the queries, and two stages of keys and values, at two bytes a number.
    fits = 2 * size * (tall + 4 * KEY_BLOCK) <= shared_bytes
    return Tiles(tall, KEY_BLOCK if fits else KEY_BLOCK // 2, parts=parts, stages=2)


def _side(length: int, most: int) -> int:
    return min(most, max(16, next_power_of_2(length)))


def _room(programs: int, most: int) -> int:
    """Into how many parts each of so many programs can be cut, with a processor for every part."""
    return max(1, min(most, _PROCESSORS // programs))
