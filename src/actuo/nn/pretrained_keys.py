"""Key maps: where Hugging Face's, openpi's and LeRobot's files keep each of our tensors."""

from actuo.nn.backbone import BackboneConfig
from actuo.nn.pretrained_files import KeyMap, Stored, TensorFiles
from actuo.nn.transformer import TransformerConfig
from actuo.nn.vit import VitConfig

_DECODER_NORMS = ("input_layernorm", "post_attention_layernorm")


def under(ours: str, keys: KeyMap) -> KeyMap:
    """For the module at the attribute `ours` of a larger one."""
    return {f"{ours}.{name}": stored for name, stored in keys.items()}


def layer(ours: str, *theirs: str, bias: bool = True, rows: tuple[int, ...] | None = None) -> KeyMap:
    """A linear layer, a norm or an embedding. Several of theirs are joined into one."""
    kinds = ("weight", "bias") if bias else ("weight",)
    return {f"{ours}.{kind}": Stored(tuple(f"{name}.{kind}" for name in theirs), rows) for kind in kinds}


def decoder_keys(config: TransformerConfig, root: str) -> KeyMap:
    """Gemma's or Llama's layers as a `Transformer`. A `root` ends with a dot."""
    keys = {} if config.norm == "adaptive" else layer("norm", f"{root}norm", bias=False)
    for number in range(config.depth):
        at = f"{root}layers.{number}."
        block = _attention(config, at, "o_proj")
        block |= layer("up", f"{at}mlp.gate_proj", f"{at}mlp.up_proj", bias=False)
        block |= layer("down", f"{at}mlp.down_proj", bias=False)
        if config.norm != "adaptive":
            block |= layer("attention_norm", at + _DECODER_NORMS[0], bias=False)
            block |= layer("mlp_norm", at + _DECODER_NORMS[1], bias=False)
        keys |= under(f"blocks.{number}", block)
    return keys


def encoder_keys(config: TransformerConfig, root: str, last_norm: str) -> KeyMap:
    """Either tower of SigLIP as a `Transformer`."""
    keys = layer("norm", root + last_norm)
    for number in range(config.depth):
        at = f"{root}encoder.layers.{number}."
        block = (
            _attention(config, at, "out_proj") | layer("up", f"{at}mlp.fc1") | layer("down", f"{at}mlp.fc2")
        )
        block |= layer("attention_norm", f"{at}layer_norm1") | layer("mlp_norm", f"{at}layer_norm2")
        keys |= under(f"blocks.{number}", block)
    return keys


def vit_keys(config: VitConfig, root: str) -> KeyMap:
    return under("transformer", encoder_keys(config.transformer, root, "post_layernorm")) | {
        "patches.weight": Stored((f"{root}embeddings.patch_embedding.weight",), patch=config.patch),
        "patches.bias": Stored((f"{root}embeddings.patch_embedding.bias",)),
        "positions": Stored((f"{root}embeddings.position_embedding.weight",)),
    }


def smolvlm_keys(config: BackboneConfig) -> KeyMap:
    return (
        under("vision", vit_keys(config.vision, "model.vision_model."))
        | layer("connector", "model.connector.modality_projection.proj", bias=False)
        | layer("embedding", "model.text_model.embed_tokens", bias=False)
        | under("language", decoder_keys(config.language, "model.text_model."))
        | ({} if config.tied else layer("head", "lm_head", bias=False))
    )


def paligemma_keys(config: BackboneConfig, files: TensorFiles, prefix: str = "") -> tuple[KeyMap, list[str]]:
    """A `Backbone`'s map and unused names. Each version of `transformers` nests the parts differently."""

    def root(*endings: str) -> str:
        return files.first_of(*(prefix + outer + ending for ending in endings for outer in ("", "model.")))

    language = root("language_model.model.", "language_model.")
    head = root("language_model.lm_head", "lm_head")
    embedding = f"{language}embed_tokens"
    if config.tied:  # Of two names for one tensor, a file may keep either or both.
        embedding = files.first_of(embedding, head)
    keys = (
        under("vision", vit_keys(config.vision, root("vision_tower.vision_model.", "vision_tower.")))
        | layer("connector", root("multi_modal_projector.linear"))
        | layer("embedding", embedding, bias=False)
        | under("language", decoder_keys(config.language, language))
        | ({} if config.tied else layer("head", head, bias=False))
    )
    return keys, [f"{head}.weight"]


def expert_keys(config: TransformerConfig, prefix: str = "") -> tuple[KeyMap, list[str]]:
    """An `ActionExpert`'s map and unused names, in a π0.5 file. LeRobot's `prefix` is "model."."""
    gemma = f"{prefix}paligemma_with_expert.gemma_expert."
    norms = [f"layers.{number}.{norm}" for number in range(config.depth) for norm in _DECODER_NORMS]
    keys = (
        under("transformer", decoder_keys(config, f"{gemma}model."))
        | layer("modulation", *(f"{gemma}model.{norm}.dense" for norm in [*norms, "norm"]))
        | layer("input", f"{prefix}action_in_proj")
        | layer("output", f"{prefix}action_out_proj")
        | layer("time_in", f"{prefix}time_mlp_in")
        | layer("time_out", f"{prefix}time_mlp_out")
    )
    return keys, [f"{gemma}lm_head.weight"]


def _attention(config: TransformerConfig, at: str, output: str) -> KeyMap:
    rows = tuple(heads * config.head_size for heads in (config.heads, config.key_heads, config.key_heads))
    joined = layer("qkv", *(f"{at}self_attn.{part}_proj" for part in "qkv"), bias=config.bias, rows=rows)
    return joined | layer("mix", f"{at}self_attn.{output}", bias=config.bias)
