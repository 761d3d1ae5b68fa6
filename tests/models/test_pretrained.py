"""Pretrained weights in our blocks, against `transformers` in float32."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file
from torch import nn

from actuo import ActuoError
from actuo.hub import locate
from actuo.nn.backbone import Backbone
from actuo.nn.expert import ActionExpert
from actuo.nn.pretrained import Pretrained
from actuo.nn.pretrained_files import TensorFiles
from actuo.nn.pretrained_keys import expert_keys, paligemma_keys, under
from actuo.nn.siglip import load_siglip
from actuo.nn.transformer import TransformerConfig
from actuo.tokens import PICTURE

SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
VISION = LAYERS | {"image_size": 28, "patch_size": 7}
UP = "language_model.model.layers.1.mlp.up_proj.weight"


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def randomised(model):
    """Norms and biases too, which start as ones and zeros and would hide a mix-up."""
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data = 0.3 * torch.randn(parameter.shape, generator=generator)
    return model.eval()


def random_pictures(count, size=28):
    return torch.from_numpy(
        np.random.default_rng(0).integers(256, size=(count, size, size, 3), dtype=np.uint8)
    )


def as_theirs(pictures):
    return pictures.permute(0, 3, 1, 2) / 127.5 - 1


def greedy(backbone, ids, pictures, causal, steps):
    """The logits of the prompt and of each chosen token but the last, and those tokens, through the cache."""
    tokens = backbone.embed(ids.clamp(min=0))
    tokens[ids == PICTURE] = backbone.connect(backbone.vision(pictures)).flatten(0, 1)
    hidden, memory = backbone.language(tokens, backbone.language.layout(tokens, causal=causal))
    logits, memory = [backbone.logits(hidden)], memory.with_room(steps)
    for slot in range(ids.shape[1], ids.shape[1] + steps - 1):
        tokens = backbone.embed(logits[-1][:, -1:].argmax(-1))
        hidden, own = backbone.language(tokens, backbone.language.layout(tokens, memory=memory))
        memory.write(own, torch.tensor([slot]))
        logits.append(backbone.logits(hidden))
    return torch.cat(logits, dim=1), torch.cat([step[:, -1:].argmax(-1) for step in logits], dim=1)


@pytest.fixture(scope="module")
def smolvlm():
    source = Pretrained(SMOLVLM)
    backbone = source.backbone()
    locate(SMOLVLM, "model", ["*.json"])  # The reference needs more of the files.
    reference = transformers.AutoModelForImageTextToText.from_pretrained(source.folder, dtype=torch.float32)
    return backbone, source.vocabulary(), reference, transformers.AutoTokenizer.from_pretrained(source.folder)


@pytest.mark.parametrize(
    ("size", "question", "word"),
    [(512, "What colour is the circle?", "red"), (192, "Name this shape.", "shape")],
)
def test_real_smolvlm_gives_the_logits_and_the_text_of_transformers(smolvlm, size, question, word):
    backbone, vocabulary, reference, tokeniser = smolvlm
    picture = Image.new("RGB", (size, size), "white")
    ImageDraw.Draw(picture).ellipse([size * 0.2, size * 0.1, size * 0.8, size * 0.7], "red")
    pictures, count = torch.from_numpy(np.array(picture))[None], (size // 64) ** 2
    ids = torch.tensor([vocabulary.prompt(question, 1, count)])
    logits, answer = greedy(backbone, ids, pictures, vocabulary.style.causal_prompt, steps=6)

    content = [{"type": "image"}, {"type": "text", "text": question}]
    template = json.loads((Path(tokeniser.name_or_path) / "chat_template.json").read_text())["chat_template"]
    text = tokeniser.apply_chat_template(
        [{"role": "user", "content": content}],
        chat_template=template,
        add_generation_prompt=True,
        tokenize=False,
    )
    around = "<fake_token_around_image>"
    text = text.replace(
        "<image>", f"{around}<global-img>{'<image>' * count}{around}"
    )  # As its processor does.
    their_ids = tokeniser(text, return_tensors="pt").input_ids
    assert their_ids.tolist() == torch.where(ids == PICTURE, reference.config.image_token_id, ids).tolist()
    # One causal pass over our answer: where it picks the same token at every step, its greedy text is ours.
    whole = torch.cat([their_ids, answer[:, :-1]], dim=1)
    theirs = reference(input_ids=whole, pixel_values=as_theirs(pictures)[None]).logits
    assert (logits - theirs).abs().max() < 1e-3
    assert theirs[:, -6:].argmax(-1).tolist() == answer.tolist()
    assert word in vocabulary.read_answer(answer[0])[0].lower()


@pytest.fixture(scope="module")
def paligemma():
    text = LAYERS | {"model_type": "gemma", "num_key_value_heads": 1, "head_dim": 16, "vocab_size": 100}
    vision = VISION | {"model_type": "siglip_vision_model", "vision_use_head": False}
    config = transformers.PaliGemmaConfig(
        text_config=text, vision_config=vision, image_token_index=99, projection_dim=32, hidden_size=32
    )
    return randomised(transformers.PaliGemmaForConditionalGeneration(config))


@pytest.fixture
def folder(paligemma, tmp_path):
    """As the released files name their tensors."""
    paligemma.config.save_pretrained(tmp_path)
    tensors = {}
    for name, tensor in paligemma.model.state_dict().items():
        name = re.sub(r"^vision_tower\.(vision_model\.)?", "vision_tower.vision_model.", name)
        tensors[name.replace("language_model.", "language_model.model.")] = tensor
    save_file(tensors, tmp_path / "model.safetensors")
    return tmp_path


def same_weights(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


def test_a_random_paligemma_gives_the_logits_and_the_tokens_of_transformers(paligemma, folder):
    ids, pictures = torch.tensor([[PICTURE] * 32 + [2, 17, 45, 8]]), random_pictures(2)
    logits, answer = greedy(Pretrained(folder).backbone(), ids, pictures, causal=False, steps=8)
    whole = torch.cat([torch.where(ids == PICTURE, 99, ids), answer[:, :-1]], dim=1)
    in_answer = (torch.arange(whole.shape[1]) >= ids.shape[1]).long()[None]
    theirs = paligemma(input_ids=whole, pixel_values=as_theirs(pictures), token_type_ids=in_answer).logits
    assert (logits - theirs).abs().max() < 1e-4
    assert theirs[:, -8:].argmax(-1).tolist() == answer.tolist()


def test_shards_load_alike_into_a_built_backbone_and_a_lost_one_is_named(paligemma, folder):
    paligemma.save_pretrained(folder / "shards", max_shard_size="40KB")
    source = Pretrained(folder / "shards")
    backbone = Backbone(source.config)
    source.fill(backbone)
    assert same_weights(backbone, Pretrained(folder).backbone())
    assert {tensor.dtype for tensor in source.backbone(torch.bfloat16).parameters()} == {torch.bfloat16}
    _, lost, *_ = sorted(source.folder.glob("*.safetensors"))
    lost.unlink()
    with pytest.raises(ActuoError, match=f"{lost.name} is missing"):
        source.backbone()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({UP: None}, f"lacks the tensor '{UP}'"),
        ({UP + "_2": torch.zeros(1)}, f"extra tensor '{UP}_2'"),
        ({UP: torch.zeros(47, 32)}, rf"'{UP}' has shape \[47, 32\], not \[48, 32\]"),
        ({UP: torch.zeros(48, 32).fill_diagonal_(torch.nan)}, f"'{UP}' holds values that are not finite"),
        ({UP: torch.zeros(48, 32, dtype=torch.int8)}, f"'{UP}' is quantised"),
    ],
)
def test_a_wrong_tensor_is_named(folder, change, message):
    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()} | change
    save_file({name: t for name, t in tensors.items() if t is not None}, folder / "model.safetensors")
    with pytest.raises(ActuoError, match=message):
        Pretrained(folder).backbone()


def test_a_truncated_or_absent_file_is_refused(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(ActuoError, match="truncated"):
        Pretrained(folder).backbone()
    weights.rename(folder / "pytorch_model.bin")
    with pytest.raises(ActuoError, match=r"no model\.safetensors"):
        Pretrained(folder).backbone()


@pytest.mark.parametrize(
    ("entry", "value"),
    [
        ("model_type", "gemma2"),
        ("hidden_act", "relu"),
        ("rope_parameters", {"rope_type": "linear"}),
        ("hidden_size", "wide"),
        ("num_attention_heads", 0),
    ],
)
def test_a_configuration_that_the_blocks_do_not_compute_is_refused(folder, entry, value):
    config = json.loads((folder / "config.json").read_text())
    config["text_config"][entry] = value
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ActuoError, match=f"config.json: text_config.{entry}"):
        Pretrained(folder)


@pytest.mark.parametrize("prefix", ["", "model."])
def test_a_pi05_file_fills_the_backbone_and_the_expert(paligemma, folder, prefix):
    outer, gemma = (f"{prefix}paligemma_with_expert.{part}." for part in ("paligemma", "gemma_expert"))
    tensors = {
        outer + name: t.clone() for name, t in paligemma.state_dict().items() if "embed_tokens" not in name
    }
    linear = {f"{prefix}action_in_proj": (32, 7), f"{prefix}action_out_proj": (7, 32)}
    linear |= {f"{prefix}time_mlp_{side}": (32, 32) for side in ("in", "out")}
    for name, tensor in paligemma.model.language_model.state_dict().items():
        if "norm" in name:
            linear[f"{gemma}model.{name.removesuffix('.weight')}.dense"] = (96, 32)
        else:
            tensors[gemma + ("lm_head.weight" if "embed" in name else f"model.{name}")] = tensor
    for name, shape in linear.items():
        tensors |= {f"{name}.weight": torch.randn(shape), f"{name}.bias": torch.randn(shape[0])}
    save_file(tensors, folder / "pi05.safetensors")

    source, files = Pretrained(folder), TensorFiles(folder / "pi05.safetensors")
    config = TransformerConfig(32, 2, 48, 4, 1, 16, norm="adaptive")
    model = nn.ModuleDict({"backbone": Backbone(source.config), "expert": ActionExpert(config, 7)})
    (first, unused), (second, more) = paligemma_keys(source.config, files, outer), expert_keys(config, prefix)
    files.fill(model, under("backbone", first) | under("expert", second), unused + more)
    assert same_weights(model.backbone, source.backbone())
    assert torch.equal(
        model.expert.transformer.blocks[1].up.weight, model.backbone.language.blocks[1].up.weight
    )
    third_norm = tensors[f"{gemma}model.layers.1.input_layernorm.dense.bias"]
    assert torch.equal(model.expert.modulation.bias.view(5, 96)[2], third_norm)


def test_a_random_siglip_gives_the_embeddings_and_the_logits_of_transformers(tmp_path):
    text = LAYERS | {"vocab_size": 50, "max_position_embeddings": 8, "bos_token_id": 0, "eos_token_id": 1}
    reference = randomised(
        transformers.SiglipModel(transformers.SiglipConfig(text_config=text, vision_config=VISION))
    )
    reference.save_pretrained(tmp_path)
    model, pictures, ids = load_siglip(tmp_path), random_pictures(3), torch.arange(16).view(2, 8)
    theirs = reference(input_ids=ids, pixel_values=as_theirs(pictures))
    assert (model.encode_images(pictures) - theirs.image_embeds).abs().max() < 1e-5
    narrow = pictures[:, :14, :21]
    expected = reference(input_ids=ids, pixel_values=as_theirs(narrow), interpolate_pos_encoding=True)
    assert (model.encode_small_images(narrow) - expected.image_embeds).abs().max() < 1e-5
    assert (model.encode_texts(ids) - theirs.text_embeds).abs().max() < 1e-5
    assert (model(pictures, ids) - theirs.logits_per_image).abs().max() < 1e-4
    with pytest.raises(ActuoError, match="reads only 'paligemma' or 'smolvlm'"):
        Pretrained(tmp_path)
