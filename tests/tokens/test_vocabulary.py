from itertools import product

import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers

from actuo import ActuoError
from actuo.hub import locate
from actuo.tokens import PICTURE, Fast, Vocabulary, state_text

TEXTS = ["Pack the green tea", "pick up the soap", "Task: put it down, State: 1 2;"]
ODD = ["Упакуй чай 🍵", "お茶を詰める", "a  b\n\tc ", "<eos><bos><pad> <image><loc0001>", "x 1234 -15", ""]
RARE = "".join(map(chr, range(0x4E00, 0x5400)))
FIRST_LOCATION = 4 + 256 + 95 + len(RARE)


def gemma_like(folder):
    """A vocabulary of PaliGemma's build: controls, bytes, text ending in rare characters, then locations."""
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["▁", *map(chr, range(33, 127)), *RARE]
    model = models.BPE({p: i for i, p in enumerate(pieces)}, [], unk_token="<unk>", byte_fallback=True)
    tokeniser = Tokenizer(model)
    tokeniser.normalizer = normalizers.Replace(" ", "▁")
    tokeniser.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokeniser.add_special_tokens(pieces[:4])
    extra = [f"<loc{i:04}>" for i in range(1024)] + [f"<seg{i:03}>" for i in range(128)]
    tokeniser.add_tokens([AddedToken(token, normalized=False) for token in extra])
    tokeniser.add_special_tokens(["<image>"])
    tokeniser.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def smol_folder():
    return locate("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "model", ["tokenizer.json"])


@pytest.fixture(scope="module", params=["fitted", "smolvlm", "paligemma"])
def vocabulary(request, tmp_path_factory):
    if request.param == "fitted":
        return Vocabulary.fit(TEXTS)
    if request.param == "smolvlm":
        return Vocabulary.pretrained(request.getfixturevalue("smol_folder"), "smolvlm")
    return Vocabulary.pretrained(gemma_like(tmp_path_factory.mktemp("gemma")), "paligemma")


def test_any_text_survives(vocabulary):
    for text in TEXTS + ODD:
        assert vocabulary.decode(vocabulary.encode(text)) == text
    assert vocabulary.decode(vocabulary.encode("half a pair \ud83d")) == "half a pair ?"


def test_no_text_gives_a_control_action_or_location_token(vocabulary, tmp_path):
    vocabulary.save(tmp_path)
    plain = Tokenizer.from_file(str(tmp_path / "vocabulary" / "tokenizer.json"))
    controls = [index for index, token in plain.get_added_tokens_decoder().items() if token.special]
    reserved = {*controls, *vocabulary.action_ids.tolist(), *vocabulary.location_ids.tolist()}
    for token in reserved:
        text = plain.decode([token], skip_special_tokens=False)
        assert not reserved & set(vocabulary.encode(text))
        assert vocabulary.decode(vocabulary.encode(text)) == text
    mask = vocabulary.text_mask(vocabulary.size + 9, boxes=False)
    assert {token for token in reserved if mask[token]} == {vocabulary.end}
    assert mask[vocabulary.encode(" ".join(ODD))].all()
    assert not mask[vocabulary.size :].any()


def test_every_bin_has_a_token_of_its_own(vocabulary):
    ids = [*vocabulary.action_ids, *vocabulary.location_ids, vocabulary.pad, vocabulary.end]
    assert len(vocabulary.action_ids) == 256
    assert len(set(ids)) == len(ids)
    assert max(ids) < vocabulary.size


def test_other_actions_leave_text_and_locations_where_they_are(vocabulary):
    bare = vocabulary.with_actions(0)
    box = ("tea", 0.1, 0.2, 0.3, 0.4)
    assert len(bare.action_ids) == 0
    assert bare.answer(TEXTS[0], [box]) == vocabulary.answer(TEXTS[0], [box])
    assert np.array_equal(bare.with_actions(256).action_ids, vocabulary.action_ids)


def test_boxes_and_text_come_back(vocabulary):
    boxes = [("green tea", 0.1, 0.2, 0.35, 0.4), ("a ; b", 0.0, 0.0, 1.0, 1.0)]
    for text, given in product(["pick up the tea", "two\nlines", ""], [boxes, boxes[:1], []]):
        answer = vocabulary.answer(text, given)
        read_text, read = vocabulary.read_answer(answer + vocabulary.encode("after the end"))
        assert (read_text, [box[0] for box in read]) == (text, [box[0] for box in given])
        for box, wanted in zip(read, given, strict=True):
            assert box[1:] == pytest.approx(wanted[1:], abs=0.5 / len(vocabulary.location_ids) + 1e-9)


def test_any_tokens_read_as_some_answer(vocabulary):
    generator = np.random.default_rng(0)
    pool = [*vocabulary.location_ids[::7], *vocabulary.encode("a ; b\n"), vocabulary.size + 5, PICTURE]
    boxes = [box for _ in range(300) for box in vocabulary.read_answer(generator.choice(pool, 12))[1]]
    assert boxes
    assert all(0 <= left <= right <= 1 and 0 <= top <= bottom <= 1 for _, left, top, right, bottom in boxes)


def test_a_saved_vocabulary_is_the_same(vocabulary, tmp_path):
    vocabulary.save(tmp_path)
    other = Vocabulary.load(tmp_path)
    assert np.array_equal(other.action_ids, vocabulary.action_ids)
    assert [other.prompt(text, 2, 3) for text in ODD] == [vocabulary.prompt(text, 2, 3) for text in ODD]
    assert other.digest() == vocabulary.digest() != vocabulary.with_actions(8).digest()


def test_a_fitted_vocabulary_has_a_token_for_each_word_and_each_bin_of_the_state():
    vocabulary = Vocabulary.fit(TEXTS)
    assert len(vocabulary.encode("Pack the green tea")) == 4
    assert len(vocabulary.encode(" " + state_text(np.linspace(-1.1, 1, 600)))) == 600
    assert vocabulary.encode(" -1 0 255") == (vocabulary.number_ids[0] + np.array([0, 1, 256])).tolist()
    assert vocabulary.question("  PACK the\ngreen tea") == vocabulary.question("pack the green tea")
    assert Vocabulary.fit(TEXTS[::-1] * 2).encode(" ".join(TEXTS)) == vocabulary.encode(" ".join(TEXTS))
    with pytest.raises(ActuoError, match="characters long"):
        vocabulary.encode("a" * 20_000)


def test_fast_is_saved_with_the_vocabulary(tmp_path):
    chunks = np.random.default_rng(0).normal(0, 0.1, (50, 8, 2))
    vocabulary = Vocabulary.fit([], Fast.fit(chunks, size=300))
    vocabulary.save(tmp_path)
    loaded = Vocabulary.load(tmp_path)
    assert len(loaded.action_ids) == 300
    assert loaded.fast.encode(chunks[0]) == vocabulary.fast.encode(chunks[0])
    (tmp_path / "vocabulary" / "tokenizer.json").unlink()
    with pytest.raises(ActuoError, match=r"tokenizer\.json is missing"):
        Vocabulary.load(tmp_path)


def test_paligemmas_ids_are_those_that_openpi_uses(tmp_path, real_data):
    folder, size = gemma_like(tmp_path), FIRST_LOCATION + 1024 + 128
    vocabulary = Vocabulary.pretrained(folder, "paligemma", Fast.load(real_data("fast_vocabulary")))
    assert vocabulary.action_ids.tolist() == [size - 1 - 128 - token for token in range(2048)]
    assert vocabulary.prompt("a", 1, 2) == [PICTURE, PICTURE, 2, *vocabulary.encode("a\n")]
    top_left = vocabulary.answer("", [("a", 0.5, 0.25, 1.0, 0.75)])[:4]
    assert top_left == [FIRST_LOCATION + place for place in (256, 512, 768, 1023)]


def test_smolvlm_spares_its_last_learnt_tokens_and_reads_the_rest_as_before(smol_folder):
    vocabulary = Vocabulary.pretrained(smol_folder, "smolvlm")
    assert sorted([*vocabulary.action_ids, *vocabulary.location_ids]) == list(range(49152 - 384, 49152))
    plain = Tokenizer.from_file(str(smol_folder / "tokenizer.json"))
    assert [vocabulary.encode(text) for text in TEXTS] == [plain.encode(text).ids for text in TEXTS]
    with pytest.raises(ActuoError, match="another model"):
        Vocabulary.pretrained(smol_folder, "paligemma")
    with pytest.raises(ActuoError, match="too small"):
        Vocabulary.pretrained(smol_folder, "smolvlm", 49_000)
