"""Greedy decoding under a rule: for action bins, FAST, subtasks and answers alike.

`step` changes tensors of fixed shape in place and never makes the host wait, so that it can be captured as a
CUDA graph. Only `finish` looks whether the end has come. On a CPU, a lone sample takes a `LoneReader`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from actuo.batch import Observation
from actuo.kernels.host import HostOperations
from actuo.nn.backbone import Backbone, take_cue
from actuo.nn.lone import LoneReader
from actuo.nn.transformer import Memory
from actuo.tokens import Grammar, Vocabulary


@dataclass(frozen=True, eq=False)
class Rule:
    """Which tokens may be chosen. Each takes its cost off what a row has `left`, and the row ends at 0."""

    span: slice  # The only ids whose logits are computed,
    choices: Tensor  # int64 [V]: and the places in it of those that are allowed.
    costs: Tensor  # int64 [V]
    limit: int  # The most tokens.
    grammar: Grammar | None = None

    @staticmethod
    def text(vocabulary: Vocabulary, rows: int, limit: int) -> "Rule":
        """Words and boxes, in a model with `rows` logits. A row starts with 1 left."""
        ids = np.flatnonzero(vocabulary.text_mask(rows))
        return Rule._of(ids, ids == vocabulary.end, limit)

    @staticmethod
    def actions(vocabulary: Vocabulary, values: int) -> "Rule":
        """For chunks of up to so many `values`. A row starts with its bins left, or with `Grammar.start`."""
        ids = vocabulary.action_ids
        if vocabulary.fast is None:
            return Rule._of(ids, np.ones(len(ids)), values)
        grammar = vocabulary.fast.grammar(values)
        # A rare coefficient takes two tokens, but nearly all share one with others.
        rule = Rule._of(ids, grammar.halves, min(2 * values, values + 32))
        return replace(rule, grammar=grammar.convert(torch.as_tensor))

    @staticmethod
    def _of(ids: np.ndarray, costs: np.ndarray, limit: int) -> "Rule":
        span = slice(int(ids.min()), int(ids.max()) + 1)
        return Rule(span, torch.from_numpy(ids - span.start), torch.from_numpy(costs.astype(np.int64)), limit)

    def to(self, device: torch.device) -> "Rule":
        grammar = self.grammar and self.grammar.convert(lambda table: table.to(device))
        return replace(self, choices=self.choices.to(device), costs=self.costs.to(device), grammar=grammar)


@dataclass(frozen=True)
class Decoding:
    memory: Memory  # With room for the rule's limit,
    lone: LoneReader | None  # unless this keeps its own.
    rows: Tensor  # The backbone's.
    last: Tensor  # int64 [B]: the id to read next
    left: Tensor  # int64 [B]
    place: Tensor  # int64 [1]: the steps done
    tokens: Tensor  # int64 [B, limit]: ids plus 1, and 0 after a row's end


def start(backbone: Backbone, observation: Observation, rule: Rule, left: Tensor) -> Decoding:
    prefix = backbone.read(observation.images[:, -1], observation.camera_mask, observation.prompt)
    memory, cue = take_cue(prefix, observation.prompt)
    rows, lone = backbone.rows(), None
    if isinstance(backbone.operations, HostOperations) and LoneReader.suits(backbone.language, memory):
        lone = LoneReader(backbone.operations, backbone.language, memory, rule.limit, rows[rule.span])
    else:
        memory = memory.with_room(rule.limit)
    return Decoding(
        memory, lone, rows, cue, left.clone(), cue.new_zeros(1), cue.new_zeros(len(cue), rule.limit)
    )


def step(backbone: Backbone, decoding: Decoding, rule: Rule) -> None:
    memory, left, place = decoding.memory, decoding.left, decoding.place
    token = backbone.embed_answer(decoding.last[:, None], place, decoding.rows)
    if decoding.lone:
        logits = decoding.lone.read(token[0, 0])
    else:
        hidden, own = backbone.follow(memory, token)
        memory.write(own, place + (memory.real.shape[1] - rule.limit))
        logits = backbone.logits(hidden[:, 0], decoding.rows[rule.span])
    logits = logits.index_select(1, rule.choices)
    if rule.grammar is not None:
        logits = logits.where(rule.grammar.allowed(left, rule.limit - place), -torch.inf)
    best, choice = logits.max(dim=1)
    decoding.last.copy_(rule.choices[choice] + rule.span.start)
    # Logits that are not finite leave a gap, so that they cannot pass for a choice.
    decoding.tokens.index_copy_(1, place, ((decoding.last + 1) * ((left > 0) & best.isfinite()))[:, None])
    left.sub_(rule.costs[choice]).clamp_(min=0)
    place.add_(1)


def finish(decoding: Decoding, rule: Rule, advance: Callable[[], object]) -> Tensor:
    """Calls `advance`, which does one `step`, until every row has ended."""
    for _ in range(rule.limit):
        advance()
        if not decoding.left.any():
            break
    return decoding.tokens
