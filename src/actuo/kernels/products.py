"""One matrix product for few rows, where the time goes to reading the weights, with what follows fused in."""

import triton
import triton.language as tl

from actuo.kernels.overlap import await_inputs
from actuo.kernels.rows import activate


@triton.jit(do_not_specialize=["rows"])
def product(
    inputs: tl.tensor,  # [rows, K], or [batch, STEPS_IN, K] for a convolution
    weight: tl.tensor,  # [N, TAPS, K]
    bias: tl.tensor,  # [N] or None
    rope: tl.tensor,  # [rows, 2·HALF] or None
    out: tl.tensor,  # [PARTS, rows, N]; N / 2 wide if one half gates the other
    rows: tl.int32,
    N: tl.constexpr,
    K: tl.constexpr,
    ACTIVATION: tl.constexpr,
    HALF: tl.constexpr,  # If not 0, columns this far apart are a pair: a gate and its value, or RoPE's two.
    ROTATED: tl.constexpr,  # How many pairs RoPE turns.
    TAPS: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    STEPS_IN: tl.constexpr,
    STEPS_OUT: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    PARTS: tl.constexpr,  # The sum over K is cut into so many, which the next kernel adds in a fixed order.
    OVERLAP: tl.constexpr,
) -> None:
    PER_TAP: tl.constexpr = (K + BK - 1) // BK
    BLOCKS: tl.constexpr = TAPS * PER_TAP // PARTS
    row = tl.program_id(0) * BM + tl.arange(0, BM)
    column = tl.program_id(1) * BN + tl.arange(0, BN)
    part = tl.program_id(2)
    if HALF:  # Partners sit side by side in the tile, so one thread ends up with both.
        column = _first_of_pair(column // 2, HALF) + column % 2 * HALF
    column = tl.minimum(column, N - 1)
    weight += column * (TAPS * K)
    await_inputs(OVERLAP)

    total = tl.zeros([BM, BN], tl.float32)
    for number in range(BLOCKS):
        block = part * BLOCKS + number
        tap, k = 0, block * BK + tl.arange(0, BK)
        source, real = row, row < rows
        if TAPS > 1:
            tap, k = block // PER_TAP, block % PER_TAP * BK + tl.arange(0, BK)
            step = row % STEPS_OUT * STRIDE + tap - PADDING
            if TRANSPOSED:
                step = row % STEPS_OUT + PADDING - tap
                real &= (step >= 0) & (step % STRIDE == 0)
                step //= STRIDE
            source, real = row // STEPS_OUT * STEPS_IN + step, real & (step >= 0) & (step < STEPS_IN)
        if K % BK == 0:
            left = tl.load(inputs + source[:, None] * K + k, real[:, None], 0)
            right = tl.load(weight[None, :] + tap * K + k[:, None])
        else:
            left = tl.load(inputs + source[:, None] * K + k, real[:, None] & (k < K), 0)
            right = tl.load(weight[None, :] + tap * K + k[:, None], k[:, None] < K, 0)
        total = tl.dot(left.to(right.dtype), right, total)
    if bias is not None:
        total += tl.where(part == 0, tl.load(bias + column).to(tl.float32), 0)

    inside = (row < rows)[:, None]
    if not HALF:
        column = tl.program_id(1) * BN + tl.arange(0, BN)
        tl.store(
            out + (part * rows + row)[:, None] * N + column,
            activate(total, ACTIVATION),
            inside & (column < N),
        )
    else:
        first, second = tl.split(tl.reshape(total, [BM, BN // 2, 2]))
        pair = tl.program_id(1) * (BN // 2) + tl.arange(0, BN // 2)
        inside &= pair < N // 2
        if rope is None:
            tl.store(out + row[:, None] * HALF + pair, activate(first, ACTIVATION) * second, inside)
        else:
            angle, turns = rope + row[:, None] * 2 * HALF + pair % HALF, inside & (pair < ROTATED)
            cosine, sine = tl.load(angle, turns, 1), tl.load(angle + HALF, turns, 0)
            out += row[:, None] * N + _first_of_pair(pair, HALF)
            tl.store(out, first * cosine - second * sine, inside)
            tl.store(out + HALF, second * cosine + first * sine, inside)


@triton.jit
def _first_of_pair(pair: tl.tensor, HALF: tl.constexpr) -> tl.tensor:
    return pair // HALF * 2 * HALF + pair % HALF
