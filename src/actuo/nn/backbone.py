"""A vision-language model: a ViT whose patches become tokens of a language model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from actuo.errors import ActuoError
from actuo.kernels.plain import Fusable
from actuo.nn.numbers import Numbers, NumbersConfig
from actuo.nn.stem import Pointers
from actuo.nn.transformer import Memory, Transformer, TransformerConfig
from actuo.nn.vit import Vit, VitConfig, siglip_layers


@dataclass(frozen=True)
class Template:
    """How many of a prompt's first tokens open it, and then stand before and after each picture."""

    opening: int = 0
    before: int = 0
    after: int = 0
    causal: bool = False  # Whether pictures and prompt only look back, as some weights were trained to.


@dataclass(frozen=True)
class BackboneConfig:
    vision: VitConfig
    language: TransformerConfig
    vocabulary: int
    merge: int = 1  # So many patches a side become one token.
    connector_bias: bool = True
    tied: bool = True  # Whether the embeddings also give the logits.
    scaled: bool = True  # Whether they are multiplied by √width.
    template: Template = Template()
    numbers: NumbersConfig | None = None
    pointers: int = 0  # With a stem: the cameras, each of which has weights of its own to point with.

    def __post_init__(self) -> None:
        marks = (self.template.opening, self.template.before, self.template.after)
        if not (0 < self.vocabulary <= 1 << 22 and 0 < self.merge <= 32 and all(0 <= n <= 64 for n in marks)):
            raise ActuoError(
                "A backbone's vocabulary must be from 1 to 4,194,304, its merge from 1 to 32, and each part "
                f"of its template at most 64, not {self.vocabulary}, {self.merge} and {marks}."
            )
        if not 0 <= self.pointers <= 64 * bool(self.vision.stem):
            raise ActuoError(f"A backbone has up to 64 pointers, and only with a stem, not {self.pointers}.")
        if self.numbers:
            self.numbers.check(self.vocabulary)


PALIGEMMA = BackboneConfig(
    VitConfig(siglip_layers(1152, 27, 4304, 16), patch=14, grid=16),
    TransformerConfig(2048, 18, 16384, heads=8, key_heads=1, head_size=256),
    vocabulary=257_152,
)


class Backbone(Fusable):
    """A `prompt` or an `answer` is int64 [B, length]: token ids plus 1, padded with 0."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        width = config.language.width
        self.vision = Vit(config.vision, width)
        self.connector = nn.Linear(
            config.merge**2 * config.vision.transformer.width, width, config.connector_bias
        )
        self.embedding = nn.Embedding(config.vocabulary, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.language = Transformer(config.language)
        self.head = None if config.tied else nn.Linear(width, config.vocabulary, bias=False)
        self.numbers = None if config.numbers is None else Numbers(config.numbers, width)
        self.pointers = Pointers(config.pointers, config.vision.stem[-2], width) if config.pointers else None

    def matrices(self) -> Iterable[nn.Module]:
        return self.connector, self.embedding, *([] if self.head is None else [self.head])

    def embed(self, ids: Tensor, rows: Tensor | None = None) -> Tensor:
        """int64 [...] to float32 [..., width]. Giving the `rows` spares working them out again."""
        if self.numbers is None:
            tokens = self.embedding(ids).float()
        else:
            tokens = functional.embedding(ids, self.rows() if rows is None else rows).float()
        return tokens * self.config.language.width**0.5 if self.config.scaled else tokens

    def embed_answer(self, ids: Tensor, places: Tensor, rows: Tensor | None = None) -> Tensor:
        """The same for an answer's `ids` [B, T], at its `places` [T]."""
        tokens = self.embed(ids, rows)
        return tokens if self.numbers is None else tokens + self.numbers.place(places)

    def rows(self) -> Tensor:
        """[vocabulary, width]: what the last hidden state is compared with."""
        weight = (self.embedding if self.head is None else self.head).weight
        return weight if self.numbers is None else self.numbers.fill(weight)

    def logits(self, hidden: Tensor, rows: Tensor | None = None) -> Tensor:
        """[..., width] to float32 logits: all, or those of some of the `rows`."""
        rows = self.rows() if rows is None else rows
        return self.operations.product(hidden.to(rows.dtype), rows).float()

    def read(self, images: Tensor, camera_mask: Tensor, prompt: Tensor) -> Memory:
        """The prefix: `images` [B, C, P, P, 3], then the prompt. Masked cameras take no position."""
        return self.read_and_point(images, camera_mask, prompt)[0]

    def read_and_point(
        self, images: Tensor, camera_mask: Tensor, prompt: Tensor
    ) -> tuple[Memory, Tensor | None]:
        """The same, and with pointers their logits [B, C, h, w] for where the target is."""
        template, ids = self.config.template, (prompt - 1).clamp(min=0)
        text, written, words = self.embed(ids), prompt > 0, None
        if self.numbers is not None:
            text, is_state = self.numbers.read_state(ids, text)
            summed = (text * (written & ~is_state)[..., None]).sum(1)
            words = functional.normalize(summed) * text.shape[2] ** 0.5
        seen, logits = self._look(images, words)
        first, last = template.opening, template.opening + template.before + template.after
        if last > first:
            marks = text[:, None, first:last].expand(-1, seen.shape[1], -1, -1)
            seen = torch.cat([marks[:, :, : template.before], seen, marks[:, :, template.before :]], dim=2)
        pictured = camera_mask[..., None].expand(seen.shape[:3]).flatten(1)
        tokens = torch.cat([text[:, :first], seen.flatten(1, 2), text[:, last:]], dim=1)
        real = torch.cat([written[:, :first], pictured, written[:, last:]], dim=1)
        layout = self.language.layout(tokens, real, template.causal)
        return self.language(tokens, layout, keys_only=True)[1], logits

    def follow(self, memory: Memory, tokens: Tensor) -> tuple[Tensor, Memory]:
        """The hidden states [B, T, width] and the memory of an answer's embedded `tokens`."""
        return self.language(tokens, self.language.layout(tokens, causal=True, memory=memory))

    def predict(self, memory: Memory, prompt: Tensor, answer: Tensor) -> Tensor:
        """For each token of `answer`, the hidden state that should tell it: [B, length, width]."""
        memory, cue = take_cue(memory, prompt)
        ids = torch.cat([cue[:, None], (answer[:, :-1] - 1).clamp(min=0)], dim=1)
        return self.follow(memory, self.embed_answer(ids, torch.arange(ids.shape[1], device=ids.device)))[0]

    def _look(self, images: Tensor, words: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Tokens [B, C, count, width], and the pointers' logits."""
        batch, cameras = images.shape[:2]
        if not cameras:
            return torch.zeros(batch, 0, 0, self.config.language.width, device=images.device), None
        if words is not None:
            words = words[:, None].expand(-1, cameras, -1).flatten(0, 1)
        patches, maps = self.vision.look(images.flatten(0, 1), words)
        seen = self.connect(patches).unflatten(0, (batch, cameras))
        if self.pointers is None:
            return seen, None
        found, logits = self.pointers(maps, cameras)
        return seen + found[:, :, None], logits

    def connect(self, patches: Tensor) -> Tensor:
        """The ViT's [N, patches, width] to tokens [N, count, width]."""
        merge = self.config.merge
        side = math.isqrt(patches.shape[1]) // merge
        merged = patches.unflatten(1, (side, merge, side, merge)).transpose(2, 3)
        return self.operations.linear(merged.reshape(len(patches), side**2, -1), self.connector)


def take_cue(memory: Memory, prompt: Tensor) -> tuple[Memory, Tensor]:
    """The prefix without the prompt's last token, and that token's id [B].

    Read again at the head of the answer, it sees just what it saw before. So an answer's first token needs no
    path of its own, and the prefix needs nothing of its last layer but keys and values.
    """
    counted = memory.real.cumsum(1)
    cue = prompt.gather(1, (prompt > 0).sum(1, keepdim=True) - 1)[:, 0] - 1
    return Memory(memory.layers, memory.real & (counted < counted[:, -1:])), cue
