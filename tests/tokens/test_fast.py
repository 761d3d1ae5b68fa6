import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from scipy.fft import dct
from tokenizers import Tokenizer

from actuo import ActuoError
from actuo.bench import tokens as bench
from actuo.bench.setup import Setup
from actuo.tokens import Fast


def smooth_chunks(count, horizon, dim, seed=0):
    steps = np.random.default_rng(seed).normal(0, 0.3, (count, horizon, dim))
    return np.sin(steps[:, :1] * 5 + steps.cumsum(axis=1).cumsum(axis=1) / horizon)


@pytest.fixture(scope="module")
def fitted():
    return Fast.fit(smooth_chunks(300, 20, 4), size=512)


@pytest.fixture(params=["fitted", "released"])
def fast(request, fitted, real_data):
    return fitted if request.param == "fitted" else Fast.load(real_data("fast_vocabulary"))


def draw(grammar, coefficients, limit, logits_of):
    """The tokens of each row, decoded greedily under the grammar with tensors."""
    grammar = grammar.convert(torch.as_tensor)
    left, tokens = grammar.start(torch.tensor(coefficients)), []
    for budget in range(limit, 0, -1):
        allowed = grammar.allowed(left, budget)
        assert allowed.any(dim=1).all()
        tokens.append(torch.where(allowed, logits_of(allowed.shape), -torch.inf).argmax(dim=1))
        left = grammar.advance(left, tokens[-1])
    assert not left.any()
    return torch.stack(tokens, dim=1).tolist()


def test_the_released_vocabulary_gives_the_ids_of_the_published_method(real_data):
    folder = real_data("fast_vocabulary")
    fast, reference = Fast.load(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert (len(fast), fast.scale, fast.min_token) == (2048, 10, -354)
    for chunk in [*smooth_chunks(20, 50, 7), np.full((50, 2), -9.0)]:
        codes = np.maximum(np.around(dct(chunk, axis=0, norm="ortho") * 10).ravel() + 354, 0)
        assert fast.encode(chunk) == reference.encode("".join(map(chr, codes.astype(int)))).ids


@pytest.mark.parametrize("shape", [(1, 1), (20, 4), (50, 14)])
def test_each_coefficient_is_within_half_a_step_even_far_from_the_fitted_chunks(fast, shape):
    wild = np.random.default_rng(1).uniform(-4, 4, (10, *shape))
    for chunk in [*smooth_chunks(10, *shape, seed=1), *wild]:
        error = fast.decode(fast.encode(chunk), *shape) - chunk
        assert np.abs(dct(error, axis=0, norm="ortho")).max() <= 0.05 + 1e-5


def test_fitting_compresses_new_chunks_and_is_repeatable(fitted):
    again = Fast.fit(smooth_chunks(300, 20, 4), size=512)
    tokens = [fitted.encode(chunk) for chunk in smooth_chunks(50, 20, 4, seed=1)]
    assert np.mean([len(row) for row in tokens]) < 80 / 3
    assert tokens == [again.encode(chunk) for chunk in smooth_chunks(50, 20, 4, seed=1)]


@pytest.mark.parametrize("limit", [120, 12])
def test_random_logits_always_give_a_whole_chunk_within_the_limit(fast, limit):
    shapes = [(15, 4), (3, 1), (1, 1), (7, 3)] * 25
    grammar, counts = fast.grammar(60), [horizon * dim for horizon, dim in shapes]
    assert grammar.fewest.max() <= limit
    rows = draw(grammar, counts, limit, partial(torch.rand, generator=torch.Generator().manual_seed(0)))
    for row, count, shape in zip(rows, counts, shapes, strict=True):
        assert fast.decode(fast.trim(row, count), *shape).shape == shape
    assert grammar.parity[np.array(rows)].any()  # Some tokens did begin inside a character.


def test_a_model_that_only_wants_single_bytes_still_finishes_in_time(fast):
    grammar = fast.grammar(60)
    [row] = draw(grammar, [60], 20, lambda _: -torch.as_tensor(grammar.halves).float())
    assert fast.decode(fast.trim(row, 60), 15, 4).shape == (15, 4)


def test_the_grammar_allows_what_the_encoder_writes(fast):
    grammar = fast.grammar(80)
    for chunk in [*smooth_chunks(5, 20, 4, seed=2), np.full((20, 4), -7.0), np.full((20, 4), -22.0)]:
        left, tokens = np.array([grammar.start(80)]), fast.encode(chunk)
        for place, token in enumerate(tokens):
            assert grammar.allowed(left, len(tokens) - place)[0, token]
            left = grammar.advance(left, token)
        assert left == 0


def test_anything_but_a_whole_chunk_is_an_error_not_zeros(fast):
    tokens = fast.encode(smooth_chunks(1, 20, 4)[0])
    for wrong in (tokens[:-1], tokens + tokens[:1], [], [len(fast)], [*tokens[:-1], tokens[-1] - len(fast)]):
        with pytest.raises(ActuoError, match="FAST"):
            fast.decode(wrong, 20, 4)
    with pytest.raises(ActuoError, match="not finite"):
        fast.encode(np.full((4, 2), np.nan))


def test_it_is_saved_whole_and_a_damaged_folder_is_named(fitted, tmp_path):
    fitted.save(tmp_path / "good")
    chunk = smooth_chunks(1, 20, 4, seed=3)[0]
    assert Fast.load(tmp_path / "good").encode(chunk) == fitted.encode(chunk)
    for name, text, message in [
        ("tokenizer.json", "{", "tokenizer.json is missing or damaged"),
        ("processor_config.json", json.dumps({"scale": 10}), "min_token must be a whole number"),
        ("processor_config.json", json.dumps({"scale": 0, "min_token": 0}), "scale must be above 0"),
    ]:
        shutil.copytree(tmp_path / "good", tmp_path / "bad", dirs_exist_ok=True)
        (tmp_path / "bad" / name).write_text(text)
        with pytest.raises(ActuoError, match=message):
            Fast.load(tmp_path / "bad")


def test_the_benchmark_meets_its_targets_on_a_real_arm(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr(bench, "_DRAWS", 250)
    monkeypatch.setattr(bench, "_CHUNKS", 200)
    monkeypatch.setenv("ACTUO_BENCH_FAST", str(real_data("fast_vocabulary")))
    figures = list(bench.fast(Setup(tmp_path, (str(real_data("cr5_v21")),), None, 1, None)))
    assert [figure.met for figure in figures if figure.limit is not None] == [True] * 4
    assert min(figure.actuo for figure in figures if figure.measure == "values a token") > 2
