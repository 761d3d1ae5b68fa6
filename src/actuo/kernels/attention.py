"""Attention over earlier keys and a pass's own, read where they lie.

The heads that share a key head are rows of one product. A short pass has too few rows to fill a GPU, so its
keys are dealt among several programs, whose results `merge` then weighs.
"""

import triton
import triton.language as tl

from actuo.kernels.overlap import await_inputs


@triton.jit(do_not_specialize=["length", "earlier_length", "span"])
def attend(
    queries: tl.tensor,  # [batch, length, heads, SIZE], a slice of the same tensor as the next two
    own_keys: tl.tensor,  # [batch, length, KEY_HEADS, SIZE]
    own_values: tl.tensor,
    earlier_keys: tl.tensor,  # [batch, earlier_length, KEY_HEADS, SIZE]
    earlier_values: tl.tensor,
    real: tl.tensor,  # bool [batch, earlier_length + length] or None
    out: tl.tensor,  # [parts, batch, length, heads, SIZE]
    log_sums: tl.tensor,  # [parts, batch, length, heads], to base 2; None with one part
    length: tl.int32,
    earlier_length: tl.int32,
    span: tl.int32,  # Blocks of keys in a part.
    OWN_STRIDE: tl.constexpr,  # From one token to the next.
    EARLIER_STRIDE: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    GROUP: tl.constexpr,  # Heads for each key head.
    SIZE: tl.constexpr,
    CAUSAL: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, part = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1)
    sample, key_head = tl.program_id(2) // KEY_HEADS, tl.program_id(2) % KEY_HEADS
    token, head, feature = row // GROUP, key_head * GROUP + row % GROUP, tl.arange(0, SIZE)
    inside = token < length
    earlier_blocks = tl.cdiv(earlier_length, BN)
    last = tl.minimum((part + 1) * span, earlier_blocks + tl.cdiv(length, BN))
    await_inputs(OVERLAP)

    query = tl.load(
        queries + ((sample * length + token) * OWN_STRIDE + head * SIZE)[:, None] + feature,
        inside[:, None],
        0,
    )
    peak, weight = tl.full([BM], -1e30, tl.float32), tl.zeros([BM], tl.float32)
    mixed = tl.zeros([BM, SIZE], tl.float32)
    for block in range(part * span, last):
        own = block >= earlier_blocks
        count = tl.where(own, length, earlier_length)
        key = tl.where(own, block - earlier_blocks, block) * BN + tl.arange(0, BN)
        place = (sample * count + key) * tl.where(own, OWN_STRIDE, EARLIER_STRIDE) + key_head * SIZE
        place, seen = tl.multiple_of(place, 16)[:, None] + feature, key < count
        keys = tl.load(tl.where(own, own_keys, earlier_keys) + place, seen[:, None], 0)
        values = tl.load(tl.where(own, own_values, earlier_values) + place, seen[:, None], 0)
        if real is not None:
            first = sample * (earlier_length + length) + tl.where(own, earlier_length, 0)
            seen &= tl.load(real + first + key, seen, 0) != 0
        visible = seen[None, :]
        if CAUSAL:
            visible &= key[None, :] <= tl.where(own, token, earlier_length)[:, None]
        scores = tl.where(visible, tl.dot(query, tl.trans(keys)) * (1.4426950409 * SIZE**-0.5), float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        shares, kept = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        peak, weight = new_peak, weight * kept + tl.sum(shares, 1)
        mixed = tl.dot(shares.to(values.dtype), values, mixed * kept[:, None])

    weight = tl.maximum(weight, 1e-30)  # A part may hold only masked keys.
    batch = tl.num_programs(2) // KEY_HEADS
    place = ((part * batch + sample) * length + token) * (KEY_HEADS * GROUP) + head
    tl.store(out + place[:, None] * SIZE + feature, mixed * (1 / weight)[:, None], inside[:, None])
    if log_sums is not None:
        tl.store(log_sums + place, peak + tl.log2(weight), inside)


@triton.jit(do_not_specialize=["parts"])
def merge(
    results: tl.tensor,  # [parts, rows, SIZE]
    log_sums: tl.tensor,  # [parts, rows]
    out: tl.tensor,  # [rows, SIZE]
    parts: tl.int32,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, part, feature = tl.program_id(0), tl.arange(0, BLOCK), tl.arange(0, SIZE)
    place = part * tl.num_programs(0) + row
    await_inputs(OVERLAP)
    logs = tl.load(log_sums + place, part < parts, float("-inf"))
    values = tl.load(results + place[:, None] * SIZE + feature, (part < parts)[:, None], 0).to(tl.float32)
    weights = tl.exp2(logs - tl.max(logs))
    tl.store(out + row * SIZE + feature, tl.sum(values * weights[:, None], 0) / tl.sum(weights))
