"""The released SigLIP against `transformers`. It downloads 0.8 GB, so it runs only with the other peers."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw

from actuo import ActuoError
from actuo.hub import locate
from actuo.nn.siglip import load_siglip
from actuo.tokens import SiglipTokeniser

SIGLIP = "google/siglip-base-patch16-224"
pytestmark = pytest.mark.usefixtures("run_peer")


def circle(colour):
    picture = Image.new("RGB", (224, 224), "white")
    ImageDraw.Draw(picture).ellipse([40, 30, 180, 170], colour)
    return np.array(picture)


@torch.no_grad()
def test_both_towers_agree_and_match_pictures_to_texts():
    model, texts = load_siglip(SIGLIP), ["a red circle", "A blue circle."]
    pictures = torch.from_numpy(np.stack([circle("red"), circle("blue")]))
    ids = torch.from_numpy(SiglipTokeniser(SIGLIP)(texts))
    reference = transformers.SiglipModel.from_pretrained(SIGLIP, dtype=torch.float32)
    theirs = reference(input_ids=ids, pixel_values=pictures.permute(0, 3, 1, 2) / 127.5 - 1)
    logits = model(pictures, ids)
    assert (logits - theirs.logits_per_image).abs().max() < 1e-3
    assert logits.argmax(dim=0).tolist() == logits.argmax(dim=1).tolist() == [0, 1]


def test_texts_are_ended_and_padded_and_never_cut(tmp_path):
    SiglipTokeniser(SIGLIP).save(tmp_path)
    folder = locate(SIGLIP, "model", ["*.json"])
    reference = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), pad_token="</s>"
    )
    texts = ["Pack the tea, please!", "", "thé 茶 🍵"]
    assert (
        SiglipTokeniser(tmp_path)(texts).tolist()
        == reference(texts, padding="max_length", max_length=64).input_ids
    )
    with pytest.raises(ActuoError, match="63 tokens"):
        SiglipTokeniser(tmp_path)(["tea " * 64])
