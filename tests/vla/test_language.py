"""Prompts, and actions as tokens: from robot units through a model's logits and back."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from synthetic import fit_codec
from tokenizers import Tokenizer
from tokens.test_vocabulary import gemma_like
from vla.test_models import BACKBONE, decode, full_batch, rt2

from actuo import ActuoError
from actuo.codec.language import Language, Wording, unpack
from actuo.codec.reading import Readings
from actuo.embodiment import Embodiment, Part
from actuo.nn.decoding import Rule
from actuo.tokens import Fast, Vocabulary

ARM = Embodiment("arm", (Part("action", size=2, mode="delta"),), (Part("state", size=2),))
STATE = np.zeros((1, 2), np.float32)


@pytest.fixture(scope="module")
def paligemma(tmp_path_factory):
    folder = gemma_like(tmp_path_factory.mktemp("gemma"))
    return Vocabulary.pretrained(folder, "paligemma"), Tokenizer.from_file(str(folder / "tokenizer.json"))


def codec_within(*limits):
    ends = np.float32([limits]) * np.float32([[-1], [1]])
    return fit_codec(ARM, [{"action": ends, "state": np.float32([[-1, -1], [1, 1]])}], "range", horizon=1)


def test_bins_are_those_of_the_paper(paligemma):
    language = Language(Wording(), paligemma[0])
    ids = language.vocabulary.action_ids

    def action_of(codec, bins):
        chunk, _ = language.read_chunk(torch.from_numpy(ids[[0, *bins]] + 1), 1, 2)
        return codec.decode_actions(chunk[None], STATE)[0, 0].tolist()

    def bins_of(codec, action):
        chunk = codec.encode_actions(np.float32([[action]]), STATE)[..., :2].numpy()
        return [ids.tolist().index(token) for token in unpack(language.spell(chunk, np.array([False]))[0])][
            1:
        ]

    codec, wider = codec_within(0.02, 0.03), codec_within(0.02, 0.06)
    assert action_of(codec, [200, 128]) == pytest.approx([0.011328125, 0.0001171875], rel=1e-6)
    assert np.subtract(action_of(codec, [9, 9]), action_of(codec, [8, 8])) == pytest.approx(
        [0.00015625, 0.000234375], rel=1e-4
    )
    assert bins_of(codec, [0.011328125, 0.0001171875]) == [200, 128]
    assert bins_of(codec, [0.02, -0.03]) == bins_of(codec, [5, -5]) == [255, 0]
    assert action_of(wider, [200, 128]) == pytest.approx([0.011328125, 0.00046875 / 2], rel=1e-6)


def test_every_bin_and_every_adjacent_pair_comes_back_with_its_flag(paligemma):
    language = Language(Wording(), paligemma[0])
    pairs = (np.indices((256, 256)).reshape(2, -1).T + 0.5) / 128 - 1
    tokens = language.spell(pairs.reshape(2, -1, 2), np.array([False, True]))
    (first, going_on), (second, ended) = (language.read_chunk(row, len(pairs) // 2, 2) for row in tokens)
    assert np.array_equal(np.concatenate([first, second]), pairs)
    assert (going_on, ended) == (False, True)


def test_prompts_are_those_of_the_released_models(paligemma):
    vocabulary, tokeniser = paligemma
    readings = Readings(
        np.float32([[[-1.5, 0.5]]]),
        np.zeros((1, 1, 0, 16, 16, 3), np.uint8),
        np.zeros((1, 0), bool),
        [" Pick_up\nit "],
    )

    def prompt(wording, level="Action", tagged=False):
        encoded = codec_within(1, 1).encode(readings, Language(wording, vocabulary, tagged), level)
        return tokeniser.decode(unpack(encoded.prompt[0]), skip_special_tokens=False)

    assert prompt(Wording()) == "<bos>Task: Pick up it, State: -1 192;\nAction: "
    assert prompt(Wording(state_width=4)) == "<bos>Task: Pick up it, State: -1 192 128 128;\nAction: "
    assert prompt(Wording("stateless")) == "<bos>Pick up it\n"
    assert prompt(Wording("question")) == "<bos>What action should the robot take to Pick up it?\n"
    tagged = prompt(Wording(), "Subtask", tagged=True)
    assert tagged == "<bos>Task: Pick up it, Robot: 0 joint-delta, State: -1 192;\nSubtask: "
    with pytest.raises(ActuoError, match="at most 20"):
        prompt(Wording(max_prompt=20))


def backbone_for(vocabulary):
    """Its favourite token, whatever it has read, is a piece of text."""
    backbone = rt2(replace(BACKBONE, vocabulary=vocabulary.size, tied=False)).backbone.requires_grad_(False)
    backbone.embedding.weight[:, 0] = 20
    backbone.language.norm.weight[0] = 0
    backbone.head.weight[vocabulary.encode("a")[0], 0] = 100
    return backbone


def test_only_action_tokens_are_chosen_though_text_has_the_top_logit():
    vocabulary, observation = Vocabulary.fit(["a"]), full_batch().observation
    backbone = backbone_for(vocabulary)
    free = decode(backbone, observation, Rule.text(vocabulary, vocabulary.size, 4), torch.ones(3).long())
    assert (free - 1 == vocabulary.encode("a")[0]).all()
    chosen = decode(backbone, observation, Rule.actions(vocabulary, 8), torch.tensor([8, 8, 8]))
    assert np.isin(chosen - 1, vocabulary.action_ids).all()


def test_random_weights_always_give_whole_fast_chunks_and_broken_ones_give_an_error():
    fast = Fast.fit(np.random.default_rng(0).normal(0, 0.2, (200, 4, 3)), size=400)
    language = Language(Wording(), Vocabulary.fit(["a"], fast))
    backbone, rule = (
        rt2(replace(BACKBONE, vocabulary=language.vocabulary.size)).backbone,
        Rule.actions(language.vocabulary, 12),
    )
    observation, widths = full_batch().observation.map(lambda t: torch.cat([t] * 20)), [1, 2, 3] * 20
    observation.prompt[:, 0] = torch.arange(1, 61)
    left = torch.tensor([language.chunk_length(4, width) for width in widths])
    with torch.no_grad():
        rows = decode(backbone, observation, rule, left)
        backbone.connector.weight.fill_(torch.nan)
        broken = decode(backbone, observation, rule, left)
    assert len(rows.unique(dim=0)) > 20
    for row, width in zip(rows, widths, strict=True):
        assert language.read_chunk(row, 4, width)[0].shape == (4, width)
    with pytest.raises(ActuoError, match="not finite"):
        language.read_chunk(broken[0], 4, 1)


@pytest.mark.parametrize("form", ["brief", "released"])
@pytest.mark.parametrize(
    ("numbers", "words", "message"),
    [
        (600, 1, r"state of 600 numbers .* most 512\. Train with an --embodiment"),
        (400, 200, r"state of 400 numbers .* Shorten the text 'go go.* or train with an --embodiment"),
        (7, 600, r"^The text 'go go.* Shorten it"),
    ],
)
def test_a_prompt_that_is_too_long_is_blamed_on_what_fills_it(form, numbers, words, message):
    language = Language(Wording(form, max_prompt=512), Vocabulary.fit(["go"]))
    with pytest.raises(ActuoError, match=message):
        language.check(["go " * words], numbers)
