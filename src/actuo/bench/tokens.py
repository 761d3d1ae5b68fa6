"""FAST on real action chunks: its error, its compression, and whether random logits always decode."""

import os
import time
from collections.abc import Iterator

import numpy as np

from actuo.batch import Shapes
from actuo.bench.figures import Figure
from actuo.bench.setup import Setup
from actuo.codec import Codec, geometry
from actuo.data.table import Table
from actuo.errors import ActuoError
from actuo.tokens import Fast
from actuo.training.sources import open_sources

_HORIZON = 50  # π0.5's; less where episodes are shorter.
_CHUNKS = 2000
_DRAWS = 10_000
_DRAWS_AT_ONCE = 250


def fast(setup: Setup) -> Iterator[Figure]:
    """ACTUO_BENCH_FAST names a FAST vocabulary to measure beside the fitted one."""
    given = os.environ.get("ACTUO_BENCH_FAST")
    others = {"given": Fast.load(given)} if given else {}
    for location in setup.data or [str(setup.footage[0].dataset.path)]:
        [source] = open_sources([location])
        robot, table = source.embodiment, source.training
        horizon = min(_HORIZON, int(np.median(table.ends - table.starts)))
        widths = geometry.state_width(robot), geometry.action_width(robot)
        shapes = Shapes(*widths, len(robot.cameras), history=1, horizon=horizon, image_size=64)
        codec = Codec.fit(table, robot, shapes, "quantile")
        chunks = _chunks(codec, source.held_out or table)
        subject = f"{source.path.name} {horizon}x{widths[1]}"
        note = "" if source.held_out else "no episode to hold out"
        for name, vocabulary in {"fitted": Fast.fit(_chunks(codec, table)), **others}.items():
            yield from _measure(vocabulary, chunks, f"{subject}, {name}", note)


def _chunks(codec: Codec, table: Table) -> np.ndarray:
    rows = np.random.default_rng(0).permutation(len(table))[:_CHUNKS]
    future, _ = table.future(rows, codec.shapes.horizon)
    return codec.encode_actions(table.actions[future], table.state[rows]).numpy()


def _measure(vocabulary: Fast, chunks: np.ndarray, subject: str, note: str) -> Iterator[Figure]:
    _, horizon, dim = chunks.shape
    started = time.perf_counter()
    tokens = [vocabulary.encode(chunk) for chunk in chunks]
    seconds = time.perf_counter() - started
    errors = np.stack([vocabulary.decode(row, horizon, dim) for row in tokens]) - chunks
    worst = float(np.sqrt(np.square(errors).mean(axis=(1, 2))).max())
    length = float(np.mean([len(row) for row in tokens]))
    yield Figure("fast", subject, "worst chunk's RMS error", worst, limit=0.5 / vocabulary.scale)
    yield Figure("fast", subject, "values a token", horizon * dim / length, note=note)
    yield Figure("fast", subject, "chunks encoded/s", len(chunks) / seconds)
    failures = _failed_draws(vocabulary, horizon, dim, max(map(len, tokens)))
    yield Figure("fast", subject, f"failures in {_DRAWS:,} random draws", failures, limit=0)


def _failed_draws(vocabulary: Fast, horizon: int, dim: int, limit: int) -> int:
    """Decodes greedily from random logits, in no more tokens than the longest real chunk took."""
    generator, grammar, failures = np.random.default_rng(0), vocabulary.grammar(horizon * dim), 0
    for _ in range(_DRAWS // _DRAWS_AT_ONCE):
        left = np.full(_DRAWS_AT_ONCE, grammar.start(horizon * dim))
        tokens: list[np.ndarray] = []
        while left.any() and len(tokens) < limit:
            logits = generator.random((len(left), len(vocabulary)), dtype=np.float32)
            tokens.append(np.where(grammar.allowed(left, limit - len(tokens)), logits, -1).argmax(axis=1))
            left = grammar.advance(left, tokens[-1])
        for row in np.transpose(tokens).tolist():
            try:
                vocabulary.decode(vocabulary.trim(row, horizon * dim), horizon, dim)
            except ActuoError:
                failures += 1
    return failures
