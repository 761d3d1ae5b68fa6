"""Lets a kernel start while the one before it still runs, on Hopper and later GPUs.

Sampling is thousands of kernels of a few microseconds each, so the gaps between them would cost as much as
the work. A kernel may touch nothing but weights until it has called `await_inputs`.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def await_inputs(OVERLAP: tl.constexpr) -> None:
    if OVERLAP == 2:
        gdc_launch_dependents()
    if OVERLAP:
        gdc_wait()
    if OVERLAP == 1:
        gdc_launch_dependents()


@triton.jit
def prefetch(pointers: tl.tensor) -> None:
    """Starts to bring the cache line at each pointer into L2."""
    tl.inline_asm_elementwise(
        "prefetch.global.L2 [$1]; // $0", "=r,l", [pointers], dtype=tl.int32, is_pure=False, pack=1
    )


@triton.jit
def prefetch_bulk(pointers: tl.tensor, sizes: tl.tensor) -> None:
    tl.inline_asm_elementwise(
        "cp.async.bulk.prefetch.L2.global [$1], $2; // $0",
        "=r,l,r",
        [pointers, sizes],
        dtype=tl.int32,
        is_pure=False,
        pack=1,
    )
