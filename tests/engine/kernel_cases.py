"""Whole networks under the fused operations, against the same under the plain ones.

Run as a script, since Triton must know before its import whether to interpret: on the CPU it does, in
float32. Prints each case's error as a share of the output's size.
"""

import json
import sys

import torch

from actuo.kernels import tiles
from actuo.kernels.fused import FusedOperations
from actuo.kernels.plain import matrices_of, plain_only, use_operations
from actuo.nn.expert import ActionExpert
from actuo.nn.transformer import Transformer, TransformerConfig
from actuo.nn.unet import ChunkUNet
from actuo.nn.vit import siglip_layers

tiles.FEW_ROWS = tiles.KEY_BLOCK = 16  # So that small cases take every path.

GEMMA = TransformerConfig(48, 2, 160, heads=2, key_heads=1, head_size=32)
LLAMA = TransformerConfig(48, 1, 96, heads=4, key_heads=2, head_size=16, norm="rms", activation="silu")
EXPERT = TransformerConfig(32, 2, 256, heads=2, key_heads=1, head_size=32, norm="adaptive")


def prefix_then_expert():
    language, expert = Transformer(GEMMA), ActionExpert(EXPERT, 3)
    tokens, chunk = torch.randn(2, 18, 48), torch.randn(2, 3, 3)
    real = torch.arange(18) >= torch.tensor([[0], [16]])  # One sample's first block of keys is all masked.
    modulations = 0.5 * torch.randn(5, 2, 3, 96)

    def run():
        memory = language(tokens, language.layout(tokens, real), keys_only=True)[1]
        return expert(chunk, expert.transformer.layout(chunk, memory=memory), modulations)

    return [language, expert], run


def decoding():
    language, tokens = Transformer(LLAMA), torch.randn(2, 9, 48)

    def run():
        hidden, memory = language(tokens[:, :7], language.layout(tokens[:, :7], causal=True))
        memory, outputs = memory.with_room(3), [hidden]
        for slot in (7, 8):
            token = tokens[:, slot : slot + 1]
            hidden, own = language(token, language.layout(token, causal=True, memory=memory))
            memory.write(own, torch.tensor([slot]))
            outputs.append(hidden)
        return torch.cat(outputs, dim=1)

    return [language], run


def vision(count):
    layers, tokens = Transformer(siglip_layers(48, 1, 72, 2)), torch.randn(1, count, 48)
    return [layers], lambda: layers(tokens, layers.layout(tokens))[0]


def unet():
    network = ChunkUNet(3, 4, (24, 48), 8, groups=2)
    inputs = torch.randn(2, 6, 3), torch.rand(2, 6), torch.randn(2, 1, 4)
    return [network], lambda: network(*inputs)


CASES = {
    "expert": prefix_then_expert,
    "decoding": decoding,
    "short vision": lambda: vision(9),
    "long vision": lambda: vision(17),
    "U-Net": unet,
}


@torch.no_grad()
def error(case, dtype, operations):
    torch.manual_seed(0)
    networks, run = case()
    everything = torch.nn.ModuleList(networks)
    for weight in (weight for weight in everything.parameters() if weight.ndim == 1):
        weight += 0.3 * torch.randn_like(weight)
    expected = run()
    for layer in matrices_of(everything):
        layer.to(dtype)
    use_operations(everything, operations)
    with plain_only():  # The twins must read the weights as they are laid out now, too.
        torch.testing.assert_close(run(), expected, atol=0.2 if dtype == torch.bfloat16 else 1e-5, rtol=0)
    return float((run() - expected).norm() / expected.norm())


if __name__ == "__main__":
    torch.set_default_device(sys.argv[1])
    if sys.argv[1] == "cuda":
        settings = torch.bfloat16, FusedOperations.on(torch.device("cuda"))
    else:
        settings = torch.float32, FusedOperations(torch.float32, overlap=False, shared_bytes=1 << 20)
    print(json.dumps({name: error(case, *settings) for name, case in CASES.items()}))
