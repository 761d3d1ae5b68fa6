"""A model on its device: tensors on the host go in, and tensors on the host come out."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from actuo.batch import Observation
from actuo.engine import buckets
from actuo.engine.graphs import Graphs
from actuo.engine.precision import Precision, choose_precision, place
from actuo.kernels.plain import Operations, use_operations
from actuo.models import Model
from actuo.models.vla import Vla
from actuo.nn import decoding
from actuo.nn.decoding import Rule

logger = logging.getLogger(__name__)

# How far the fast path may be from the plain model, as a share of the output's size. Rounding stays well
# under these, and a faulty kernel is far over.
_TOLERANCES = {"float32": 0.01, "bf16": 0.05, "fp8": 0.25}


class Engine:
    def __init__(
        self, model: Model, device: torch.device, precision: Precision = "auto", fused: bool = True
    ) -> None:
        """With `fused`, a CUDA device runs fused kernels in graphs, once they have passed a check."""
        self.precision = choose_precision(model, device, precision, fused)
        self.model = place(model, device, self.precision).eval().requires_grad_(False)
        self.deviation: float | None = None  # Of the fast path from the plain model, once checked.
        self._device = device
        self._unchecked, self._checking = fused and device.type == "cuda", threading.Lock()
        # Two sets, so that a chunk need not wait for a subtask that another thread is decoding.
        self._sampling: Graphs | None = None
        self._decoding: Graphs | None = None
        self._on_device = cache(lambda rule: rule.to(device))
        with torch.no_grad():
            model.precompute()

    @property
    def fused(self) -> bool:
        return self._sampling is not None

    def sample(self, observation: Observation, noise: Tensor) -> Tensor:
        """Chunks [B, H, A]."""
        return self._sampled(self._ready(observation), noise)

    @torch.inference_mode()
    def decode(self, observation: Observation, rule: Rule, left: Tensor) -> Tensor:
        """Tokens [B, limit], as `decoding.decode` gives them."""
        assert isinstance(self.model, Vla)
        observation, backbone, rule = self._ready(observation), self.model.backbone, self._on_device(rule)
        if (graphs := self._decoding) is None:
            return decoding.decode(backbone, observation.to(self._device), rule, left.to(self._device)).cpu()
        with graphs.turn():
            state = graphs.call(
                lambda seen, left: decoding.start(backbone, seen, rule, left),
                *buckets.pad(observation, left),
                rule,
            )
            step = partial(graphs.repeat, partial(decoding.step, backbone, state, rule), id(state))
            return decoding.finish(state, rule, step)[: len(left)].cpu()

    def warm_up(
        self, observation: Observation, noise: Tensor, max_batch: int, longest_prompt: int = 512
    ) -> None:
        """Records the graph of every bucket that requests like this lone one can fall in."""
        self.sample(observation, noise)
        if self.fused:
            for variant in buckets.variants(self.model, observation, noise, max_batch, longest_prompt):
                self.sample(*variant)

    def warm_up_decoding(
        self, observation: Observation, rule: Rule, max_batch: int, longest_prompt: int
    ) -> None:
        """The same for `decode`. With nothing left to say, each call takes one step."""
        nothing = torch.zeros(1, dtype=torch.int64)
        self.decode(observation, rule, nothing)
        if self.fused:
            for seen, left in buckets.variants(None, observation, nothing, max_batch, longest_prompt):
                self.decode(seen, rule, left)

    def _ready(self, observation: Observation) -> Observation:
        observation = self.model.trim(observation)
        with self._checking:
            if self._unchecked:
                self._start_fast_path(observation)
        return observation

    def _sampled(self, observation: Observation, noise: Tensor) -> Tensor:
        if self._sampling is None:
            return self._sample(observation.to(self._device), noise.to(self._device)).cpu()
        with self._sampling.turn():
            return self._sampling.call(self._sample, *buckets.pad(observation, noise))[: len(noise)].cpu()

    def _sample(self, observation: Observation, noise: Tensor) -> Tensor:
        guided = self.model.continuation(observation)[1] is not None  # It takes gradients.
        with torch.no_grad() if guided else torch.inference_mode():
            return self.model.sample(observation, noise)

    def _start_fast_path(self, observation: Observation) -> None:
        probe = self._probe(observation)
        plain = probe()
        if not all(output.isfinite().all() for output in plain):  # This request can check nothing.
            return
        self._unchecked = False
        try:
            with torch.cuda.device(self._device), torch.inference_mode(False):
                use_operations(self.model, self._fused_operations())
            self._sampling, self._decoding = Graphs(self._device), Graphs(self._device)
            self.deviation = float(torch.stack(list(map(_deviation, probe(), plain))).max())
            fault = None if self.deviation <= _TOLERANCES[self.precision] else f"off by {self.deviation:.0%}"
        except Exception as failure:  # Triton, its compilers and the driver share no class of error.
            logger.debug("The fast path failed.", exc_info=True)
            fault = f"{type(failure).__name__}: " + str(failure).strip().partition("\n")[0]
        if fault:
            logger.warning("The fast path does not work on this GPU (%s). Using the plain model.", fault)
            use_operations(self.model, Operations())
            self._sampling = self._decoding = None
        elif self.precision == "fp8":
            logger.info(
                "Against bf16, FP8 moves this model's outputs by %.1f%%.", 100 * (self.deviation or 0)
            )

    def _probe(self, observation: Observation) -> Callable[[], list[Tensor]]:
        """Gives outputs that pass through every kind of kernel, for a request of this shape."""
        model, generator = self.model, torch.Generator().manual_seed(0)
        # Blank pictures would hide a kernel that reads the wrong rows.
        pixels = torch.randint(256, observation.images.shape, generator=generator)
        seen = replace(
            observation, images=pixels.to(observation.images.dtype), previous=None, previous_weights=None
        )
        noise = torch.randn(len(seen), model.noise_draws, *model.noise_shape, generator=generator)

        @torch.inference_mode()
        def outputs() -> list[Tensor]:
            results = [] if model.decodes_actions else [self._sampled(seen, noise)]
            if isinstance(model, Vla):
                with torch.cuda.device(self._device):
                    moved = buckets.pad(seen, noise)[0].to(self._device)
                    hidden = model.backbone.predict(
                        model.read_prefix(moved), moved.prompt, moved.prompt[:, :1]
                    )
                    results.append(hidden.float().cpu())
            return results

        return outputs

    def _fused_operations(self) -> Operations:
        if self.precision == "float32":  # The kernels are for bf16; a graph alone still helps.
            return Operations()
        from actuo.kernels.fused import FusedOperations

        hopper = torch.cuda.get_device_capability(self._device) >= (9, 0)
        return FusedOperations(torch.bfloat16, overlap=hopper, fp8=self.precision == "fp8")


def _deviation(fast: Tensor, plain: Tensor) -> Tensor:
    """Model space has a spread near 1, so an output that happens to be small is not held to its own size."""
    return (fast - plain).norm() / plain.norm().clamp(min=0.5 * plain.numel() ** 0.5)
