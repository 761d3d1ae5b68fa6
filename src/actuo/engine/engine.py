"""A model on its device: tensors on the host go in, and tensors on the host come out."""

import logging
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from actuo.batch import Observation
from actuo.engine import buckets
from actuo.engine.graphs import Graphs, Program, Started
from actuo.engine.precision import Precision, choose_precision, place
from actuo.engine.recorder import GraphRecorder
from actuo.kernels.host import HostOperations
from actuo.kernels.plain import Operations, use_operations
from actuo.models import Model
from actuo.models.vla import Vla
from actuo.nn import decoding
from actuo.nn.decoding import Decoding, Rule

logger = logging.getLogger(__name__)

# How far the fast path may be from the plain model, as a share of the output's size. These allow for
# rounding, and a faulty kernel is far over.
_TOLERANCES = {"float32": 0.01, "bf16": 0.05, "fp8": 0.25}


class Engine:
    def __init__(
        self, model: Model, device: torch.device, precision: Precision = "auto", fused: bool = True
    ) -> None:
        """With `fused`, a CUDA device runs fused kernels in graphs, each once it has passed a check."""
        self.precision = choose_precision(model, device, precision, fused)
        self.model = place(model, device, self.precision).eval().requires_grad_(False)
        self._device = device
        self._sampling = Program(self._sample, lambda chunks: chunks)
        self._decoding = cache(self._decoding_program)
        self._cameras: set[int] = set()  # The counts that warming up has prepared for.
        self._graphs: dict[bool, Graphs] = {}
        with torch.no_grad():
            model.precompute()
        if fused and device.type == "cuda":
            self.use_graphs(GraphRecorder, self._use_kernels())
        elif fused and device.type == "cpu":
            use_operations(self.model, HostOperations())

    def use_graphs(self, recorder: type[GraphRecorder], has_kernels: bool) -> None:
        # Decoding has its own, so that a chunk need not wait for a subtask that another thread asked for.
        self._graphs = {
            decodes: Graphs(recorder(self._device), self._device, _TOLERANCES[self.precision], has_kernels)
            for decodes in (False, True)
        }

    @property
    def deviation(self) -> float | None:
        """The furthest that any graph in use was from the plain model, as a share of the output's size."""
        return max((value for graphs in self._graphs.values() for value in graphs.deviations), default=None)

    @property
    def fused(self) -> bool:
        """Whether every call so far has taken the fast path."""
        return bool(self._graphs) and not any(graphs.faults for graphs in self._graphs.values())

    def sample(self, observation: Observation, noise: Tensor) -> Tensor:
        """Chunks [B, H, A]."""
        with self._running(self._sampling, observation, noise) as (chunks, _):
            return chunks[: len(noise)].to("cpu", copy=True)

    @torch.inference_mode()
    def decode(self, observation: Observation, rule: Rule, left: Tensor) -> Tensor:
        """int64 [B, limit]: ids plus 1, padded with 0."""
        with self._running(self._decoding(rule), observation, left) as (state, advance):
            return decoding.finish(state, rule, advance)[: len(left)].to("cpu", copy=True)

    def warm_up(self, observation: Observation, noise: Tensor, max_batch: int, longest_prompt: int) -> None:
        """Records the graph of every bucket that requests like this lone one can fall in."""
        for variant in self._variants(self.model, observation, noise, max_batch, longest_prompt):
            self.sample(*variant)
        if self.precision == "fp8" and self.fused:
            logger.info("Against bf16, FP8 moves a chunk by up to %.1f%%.", 100 * (self.deviation or 0))

    def warm_up_decoding(
        self, observation: Observation, rule: Rule, max_batch: int, longest_prompt: int
    ) -> None:
        """The same for `decode`. With nothing left to say, each call takes one step."""
        nothing = torch.zeros(1, dtype=torch.int64)
        for seen, left in self._variants(None, observation, nothing, max_batch, longest_prompt):
            self.decode(seen, rule, left)

    def _variants(
        self, continuing: Model | None, observation: Observation, extra: Tensor, *limits: int
    ) -> buckets.Requests:
        if not self._graphs:
            return []
        # Blank pictures would hide a kernel that reads the wrong rows.
        pixels = torch.randint(256, observation.images.shape, generator=torch.Generator().manual_seed(0))
        observation = self.model.trim(replace(observation, images=pixels.to(observation.images.dtype)))
        self._cameras.add(observation.camera_mask.shape[1])
        return buckets.variants(continuing, observation, extra, *limits)

    def _running(
        self, program: Program, observation: Observation, extra: Tensor
    ) -> AbstractContextManager[Started]:
        observation = self.model.trim(observation)
        if not self._graphs:
            return nullcontext(program.run(observation, extra, self._device))
        padded = buckets.pad(observation, extra, self._cameras)
        return self._graphs[program is not self._sampling].running(program, *padded)

    def _sample(self, observation: Observation, noise: Tensor) -> Tensor:
        guided = self.model.continuation(observation)[1] is not None  # It takes gradients.
        with torch.no_grad() if guided else torch.inference_mode():
            return self.model.sample(observation, noise)

    def _decoding_program(self, rule: Rule) -> Program:
        assert isinstance(self.model, Vla)
        backbone, rule = self.model.backbone, rule.to(self._device)

        def newest_values(state: Decoding) -> Tensor:
            """Not the token, which rounding may change: the last layer's values of the step just taken."""
            return state.memory.layers[-1].values[:, -rule.limit]

        return Program(
            lambda observation, left: decoding.start(backbone, observation, rule, left),
            newest_values,
            lambda state: decoding.step(backbone, state, rule),
        )

    def _use_kernels(self) -> bool:
        if self.precision == "float32":  # The kernels are for bf16; a graph alone still helps.
            return False
        try:
            from actuo.kernels.fused import FusedOperations

            with torch.cuda.device(self._device):
                use_operations(self.model, FusedOperations.on(self._device, fp8=self.precision == "fp8"))
        except Exception as error:  # Triton may be absent, or fail to quantise for want of a C compiler.
            logger.warning("The fused kernels cannot be used (%s). Going on in bf16 without them.", error)
            use_operations(self.model, Operations())
            self.precision = "bf16"
            return False
        return True
