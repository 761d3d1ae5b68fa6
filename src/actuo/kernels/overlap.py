"""Lets a kernel start while the one before it still runs, on Hopper and later GPUs.

Sampling is thousands of kernels of a few microseconds each, so the gaps between them count. A kernel may
touch nothing but weights until it has called `await_inputs`.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def await_inputs(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        gdc_launch_dependents()
        gdc_wait()
