"""Hugging Face's config.json as our configurations. It omits whatever equals its own defaults."""

from pathlib import Path
from typing import Any, Literal

from actuo.errors import ActuoError
from actuo.files import read_json
from actuo.nn.backbone import BackboneConfig
from actuo.nn.transformer import TransformerConfig
from actuo.nn.vit import VitConfig, siglip_layers
from actuo.schema import from_plain

CONFIG = "config.json"

_SIGLIP = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "image_size": 224,
    "patch_size": 16,
    "vocab_size": 32_000,
    "max_position_embeddings": 64,
}
_SMOLVLM_VISION = {"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32}
# Width, MLP, depth, heads and vocabulary.
_DECODERS = {"gemma": (3072, 24_576, 28, 16, 256_000), "llama": (4096, 11_008, 32, 32, 32_000)}


class Section:
    """A table of config.json, whose entries are checked as they are read."""

    def __init__(self, entries: dict[str, Any], where: str) -> None:
        self._entries = {name: value for name, value in entries.items() if value is not None}
        self._where = where

    @staticmethod
    def read(folder: Path) -> "Section":
        return Section(read_json(folder / CONFIG), f"{folder / CONFIG}: ")

    def section(self, name: str, defaults: dict[str, Any] | None = None) -> "Section":
        entries = from_plain(dict[str, Any], self._entries.get(name, {}), self._where + name)
        return Section((defaults or {}) | entries, f"{self._where}{name}.")

    def size(self, name: str, default: int | None = None) -> int:
        value = from_plain(int, self._entries.get(name, default), self._where + name)
        if not 0 < value <= 1 << 20:
            raise ActuoError(f"{self._where}{name} must be from 1 to {1 << 20:,}, not {value}.")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        value = from_plain(float, self._entries.get(name, default), self._where + name)
        if value <= 0:
            raise ActuoError(f"{self._where}{name} must be above 0, not {value}.")
        return value

    def one_of(self, name: str, *supported: Any) -> Any:
        """The first is the default. Any other value would load, and then give wrong answers."""
        value = self._entries.get(name, supported[0])
        if value not in supported:
            options = " or ".join(map(repr, supported))
            raise ActuoError(f"{self._where}{name} is {value!r:.80}; here Actuo reads only {options}.")
        return value


def backbone_config(file: Section) -> tuple[Literal["smolvlm", "paligemma"], BackboneConfig]:
    if file.one_of("model_type", "paligemma", "smolvlm") == "paligemma":
        language, vocabulary = _decoder(file.section("text_config"), "gemma")
        tied = file.one_of("tie_word_embeddings", True, False)
        return "paligemma", BackboneConfig(vit_config(file), language, vocabulary, tied=tied)
    language, vocabulary = _decoder(file.section("text_config"), "llama")
    return "smolvlm", BackboneConfig(
        vit_config(file, _SMOLVLM_VISION),
        language,
        vocabulary,
        merge=file.size("scale_factor", 2),
        connector_bias=False,
        tied=file.one_of("tie_word_embeddings", False, True),
        scaled=False,
    )


def vit_config(file: Section, defaults: dict[str, Any] | None = None) -> VitConfig:
    vision, layers = siglip_tower(file, "vision_config", defaults)
    patch = vision.size("patch_size")
    return VitConfig(layers, patch, vision.size("image_size") // patch)


def siglip_tower(
    file: Section, name: str, defaults: dict[str, Any] | None = None
) -> tuple[Section, TransformerConfig]:
    tower = file.section(name, _SIGLIP | (defaults or {}))
    tower.one_of("hidden_act", "gelu_pytorch_tanh")
    sizes = map(tower.size, ("hidden_size", "num_hidden_layers", "intermediate_size", "num_attention_heads"))
    return tower, siglip_layers(*sizes, eps=tower.number("layer_norm_eps"))  # type: ignore[misc]


def _decoder(text: Section, family: Literal["gemma", "llama"]) -> tuple[TransformerConfig, int]:
    gemma, (width, mlp, depth, heads, vocabulary) = family == "gemma", _DECODERS[family]
    text.one_of("model_type", family)
    text.one_of("hidden_act", "gelu_pytorch_tanh" if gemma else "silu")
    text.one_of("rope_scaling", None)
    rope = text.section("rope_parameters")
    rope.one_of("rope_type", "default")
    width, heads = text.size("hidden_size", width), text.size("num_attention_heads", heads)
    config = TransformerConfig(
        width,
        text.size("num_hidden_layers", depth),
        text.size("intermediate_size", mlp),
        heads,
        key_heads=text.size("num_key_value_heads", 16 if gemma else heads),
        head_size=text.size("head_dim", 256 if gemma else width // heads),
        norm="gemma" if gemma else "rms",
        activation="gelu" if gemma else "silu",
        rope_base=rope.number("rope_theta", text.number("rope_theta", 10_000.0)),
        eps=text.number("rms_norm_eps", 1e-6),
    )
    return config, text.size("vocab_size", vocabulary)
