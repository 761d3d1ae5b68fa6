"""Kernels that pass once over their data: norms, activations, rotations and quantisation."""

import triton
import triton.language as tl

from actuo.kernels.overlap import await_inputs

_FP8_MAX = tl.constexpr(448.0)


@triton.jit
def activate(values: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "gelu":  # (1 + tanh(u)) / 2 is sigmoid(2u).
        values = _times_sigmoid(values, values * (1.5957691216 + 0.0713548163 * values * values))
    if ACTIVATION == "silu":
        values = _times_sigmoid(values, values)
    return values


@triton.jit
def _times_sigmoid(values: tl.tensor, of: tl.tensor) -> tl.tensor:
    return tl.fdiv(values, 1 + tl.exp2(-1.4426950409 * of))


@triton.jit
def _sum_of_parts(first: tl.tensor, apart: tl.tensor, inside: tl.tensor, PARTS: tl.constexpr) -> tl.tensor:
    total = tl.load(first, inside, 0).to(tl.float32)
    for part in tl.static_range(1, PARTS):
        total += tl.load(first + part * apart, inside, 0)
    return total


@triton.jit
def _load_rows(
    table: tl.tuple, sample: tl.tensor, step: tl.tensor, column: tl.tensor, inside: tl.tensor
) -> tl.tensor:
    """`table` is a tensor [B, T, width] with the strides of its first two axes, which may be 0."""
    return tl.load(table[0] + sample * table[1] + step * table[2] + column, inside, 0).to(tl.float32)


@triton.jit(do_not_specialize=["steps"])
def add_norm(
    total: tl.tensor,  # [rows, WIDTH]
    branch: tl.tensor,  # [PARTS, rows, WIDTH] or None
    gate: tl.tuple,  # These three are tables for `_load_rows`, or None.
    gain: tl.tuple,
    shift: tl.tuple,
    new_total: tl.tensor,
    out: tl.tensor,
    steps: tl.int32,
    EPS: tl.constexpr,
    CENTRED: tl.constexpr,
    OFFSET: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    PARTS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    sample, step, place, inside = row // steps, row % steps, row * WIDTH + column, column < WIDTH
    await_inputs(OVERLAP)
    # All loads come first, so that their latencies overlap.
    values = tl.load(total + place, inside, 0)
    gains = OFFSET + _load_rows(gain, sample, step, column, inside)
    shifts = tl.zeros([BLOCK], tl.float32)
    if shift is not None:
        shifts = _load_rows(shift, sample, step, column, inside)
    if branch is not None:
        added = _sum_of_parts(branch + place, tl.num_programs(0) * WIDTH, inside, PARTS)
        if gate is not None:
            added *= _load_rows(gate, sample, step, column, inside)
        values += added
        tl.store(new_total + place, values, inside)
    if CENTRED:
        values = tl.where(inside, values - tl.sum(values) / WIDTH, 0)
    tl.store(out + place, values * tl.rsqrt(tl.sum(values * values) / WIDTH + EPS) * gains + shifts, inside)


@triton.jit
def group_norm_mish(
    features: tl.tensor,  # [PARTS, batch, STEPS, WIDTH]
    weight: tl.tensor,
    bias: tl.tensor,
    gain: tl.tuple,  # Tables for `_load_rows`, or None.
    shift: tl.tuple,
    out: tl.tensor,
    EPS: tl.constexpr,
    STEPS: tl.constexpr,
    WIDTH: tl.constexpr,
    GROUP: tl.constexpr,  # Channels in a group.
    BT: tl.constexpr,
    BC: tl.constexpr,
    PARTS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    sample, step, within = tl.program_id(0), tl.arange(0, BT)[:, None], tl.arange(0, BC)[None, :]
    column, inside = tl.program_id(1) * GROUP + within, (step < STEPS) & (within < GROUP)
    place = (sample * STEPS + step) * WIDTH + column
    weights, biases = tl.load(weight + column, within < GROUP), tl.load(bias + column, within < GROUP)
    await_inputs(OVERLAP)
    values = _sum_of_parts(features + place, tl.num_programs(0) * STEPS * WIDTH, inside, PARTS)
    gains, shifts = tl.full([BT, BC], 1, tl.float32), tl.zeros([BT, BC], tl.float32)
    if gain is not None:
        gains = _load_rows(gain, sample, step, column, inside)
    if shift is not None:
        shifts = _load_rows(shift, sample, step, column, inside)
    values = tl.where(inside, values - tl.sum(values) / (STEPS * GROUP), 0)
    values = values * tl.rsqrt(tl.sum(values * values) / (STEPS * GROUP) + EPS) * weights + biases
    grown = tl.exp(tl.minimum(values, 20))  # tanh(softplus(x)) is n / (n + 2), where n = eˣ·(eˣ + 2).
    grown *= grown + 2
    tl.store(out + place, values * grown / (grown + 2) * gains + shifts, inside)


@triton.jit
def rotate(
    heads: tl.tensor,  # [rows, WIDTH], changed in place
    rope: tl.tensor,  # [rows, 2·HALF]
    WIDTH: tl.constexpr,
    HALF: tl.constexpr,
    ROTATED: tl.constexpr,  # Pairs.
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, pair = tl.program_id(0), tl.arange(0, BLOCK)
    inside = pair < ROTATED
    heads += row * WIDTH + pair // HALF * 2 * HALF + pair % HALF
    rope += row * 2 * HALF + pair % HALF
    await_inputs(OVERLAP)
    first, second = tl.load(heads, inside).to(tl.float32), tl.load(heads + HALF, inside).to(tl.float32)
    cosine, sine = tl.load(rope, inside), tl.load(rope + HALF, inside)
    tl.store(heads, first * cosine - second * sine, inside)
    tl.store(heads + HALF, second * cosine + first * sine, inside)


@triton.jit
def finish(
    inputs: tl.tensor,  # [rows, WIDTH], or twice as wide if GATED
    out: tl.tensor,  # [rows, WIDTH]
    scales: tl.tensor,  # [rows] to quantise each row to FP8, for which BLOCK must cover it; or None
    ACTIVATION: tl.constexpr,
    GATED: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = column < WIDTH
    inputs += row * WIDTH * (1 + GATED) + column
    await_inputs(OVERLAP)
    values = activate(tl.load(inputs, inside, 0).to(tl.float32), ACTIVATION)
    if GATED:
        values *= tl.load(inputs + WIDTH, inside, 0).to(tl.float32)
    if scales is not None:
        scale = tl.maximum(tl.max(tl.abs(values)), 1e-12) / _FP8_MAX
        tl.store(scales + row, scale)
        values *= 1 / scale
    tl.store(out + row * WIDTH + column, values, inside)


@triton.jit
def dot(
    inputs: tl.tensor,  # [rows, WIDTH]
    weight: tl.tensor,  # [outputs, WIDTH]
    bias: tl.tensor,
    out: tl.tensor,  # [rows, outputs], one for each program
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, output, column = tl.program_id(0), tl.program_id(1), tl.arange(0, BLOCK)
    weights, shift = tl.load(weight + output * WIDTH + column, column < WIDTH, 0), tl.load(bias + output)
    await_inputs(OVERLAP)
    values = tl.load(inputs + row * WIDTH + column, column < WIDTH, 0).to(tl.float32)
    tl.store(out + row * tl.num_programs(1) + output, tl.sum(values * weights) + shift)
