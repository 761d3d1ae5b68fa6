"""The operations of `plain` as Triton kernels, for inference. Each falls back to its twin where it has to."""

from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn
from triton import cdiv, next_power_of_2

from actuo.kernels import attention, products, rows, tiles
from actuo.kernels.plain import (
    PLAIN_ONLY,
    Activation,
    Convolution,
    KeysValues,
    Normalisation,
    Operations,
    Stream,
    geometry_of,
)
from actuo.kernels.tiles import Job, Tiles

_FP8 = torch.float8_e4m3fn
_MIN_FP8_WEIGHTS = 1 << 24  # A smaller product gains less than quantising its input costs.


def _or_twin(method: Any) -> Any:
    """The plain twin runs where it is asked for, and in guided sampling, which needs its gradients."""

    @wraps(method)
    def either(self: Operations, *arguments: Any) -> Any:
        chosen = (
            getattr(Operations, method.__name__) if torch.is_grad_enabled() or PLAIN_ONLY.get() else method
        )
        return chosen(self, *arguments)

    return either


class FusedOperations(Operations):
    def __init__(self, dtype: torch.dtype, overlap: bool, shared_bytes: int, fp8: bool = False) -> None:
        """`dtype` is that of the matrices. `overlap` needs Hopper; `fp8` is for long passes' large MLPs."""
        self._dtype, self._overlap, self._shared_bytes, self._fp8 = dtype, overlap, shared_bytes, fp8
        self._quantised: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    @staticmethod
    def on(device: torch.device, fp8: bool = False) -> "FusedOperations":
        gpu = torch.cuda.get_device_properties(device)
        shared_bytes = gpu.shared_memory_per_block_optin  # type: ignore[attr-defined]
        return FusedOperations(torch.bfloat16, gpu.major >= 9, shared_bytes, fp8)

    def prepare(self, layer: nn.Module) -> None:
        if isinstance(layer, Convolution):  # The same shape, stored as [outputs, taps, inputs].
            order, back = ((0, 2, 1), (0, 2, 1)) if isinstance(layer, nn.Conv1d) else ((1, 2, 0), (2, 0, 1))
            layer.weight.data = layer.weight.permute(order).contiguous().permute(back)
        elif self._fp8 and isinstance(layer, nn.Linear) and layer.weight.numel() >= _MIN_FP8_WEIGHTS:
            self._quantised[layer] = self._finish(layer.weight, None, gated=False, quantise=True)

    @_or_twin
    def project(self, inputs: Tensor, layer: nn.Linear) -> Tensor:
        parts = self._product("branch", inputs, layer)
        return self.linear(inputs, layer) if parts is None else parts

    @_or_twin
    def exact(self, inputs: Tensor, layer: nn.Linear) -> Tensor:
        count, width = inputs.shape[:-1].numel(), layer.in_features
        out = inputs.new_empty(*inputs.shape[:-1], layer.out_features, dtype=torch.float32)
        rows.dot[count, layer.out_features](
            inputs.contiguous(),
            layer.weight,
            layer.bias,
            out,
            width,
            next_power_of_2(width),
            **self._launch(tiles.ONE_WARP),
        )
        return out

    @_or_twin
    def add_norm(
        self,
        stream: Stream,
        gain: Tensor,
        shift: Tensor | None,
        kind: Normalisation,
        reader: nn.Linear | None,
    ) -> tuple[Tensor, Tensor]:
        total, branch = stream.total.contiguous(), stream.branch
        batch, steps, width = total.shape
        new_total = total if branch is None else torch.empty_like(total)
        out = torch.empty_like(total, dtype=self._dtype)
        rows.add_norm[batch * steps,](
            *(total, branch, *(_table(t, total) for t in (stream.gate, gain, shift)), new_total, out, steps),
            *(kind.eps, kind.centred, kind.offset, width, next_power_of_2(width)),
            PARTS=0 if branch is None else branch.numel() // total.numel(),
            **self._launch(tiles.norm_tiles(width)),
        )
        return new_total, out

    @_or_twin
    def heads(self, inputs: Tensor, layer: nn.Linear, size: int, rotated: int, rope: Tensor | None) -> Tensor:
        half = 0 if rope is None else size // 2
        heads = self._product("heads", inputs, layer, rope=rope, half=half, rotated=rotated * half)
        if heads is None:
            heads = self.linear(inputs, layer)
            if rope is not None:
                count, width = heads.shape[:2].numel(), heads.shape[2]
                rows.rotate[count,](
                    *(heads, rope, width, half, rotated * half, next_power_of_2(rotated * half)),
                    **self._launch(tiles.ROW),
                )
        return heads.view(*inputs.shape[:2], -1, size)

    @_or_twin
    def attend(
        self, queries: Tensor, own: KeysValues, earlier: KeysValues | None, real: Tensor | None, causal: bool
    ) -> Tensor:
        batch, length, heads, size = queries.shape
        if size < 16 or size != next_power_of_2(size):
            return super().attend(queries, own, earlier, real, causal)
        key_heads, before = own.keys.shape[2], 0 if earlier is None else earlier.keys.shape[1]
        group, earlier = heads // key_heads, earlier or own
        cut = tiles.attention_tiles(length * group, batch * key_heads, size, self._shared_bytes)
        blocks = cdiv(before, cut.columns) + cdiv(length, cut.columns)
        span = cdiv(blocks, cut.parts)
        parts = cdiv(blocks, span)
        results = queries.new_empty(parts, batch, length, heads * size)
        log_sums = queries.new_empty(parts, batch, length, heads, dtype=torch.float32) if parts > 1 else None
        attention.attend[cdiv(length * group, cut.rows), parts, batch * key_heads](
            *(queries, *own, *earlier, None if real is None else real.contiguous(), results, log_sums),
            *(length, before, span, _token_stride(queries), _token_stride(earlier.keys)),
            *(key_heads, group, size, causal, cut.rows, cut.columns),
            **self._launch(cut),
        )
        if parts == 1:
            return results[0]
        out = torch.empty_like(results[0])
        attention.merge[batch * length * heads,](
            *(results, log_sums, out, parts, size, next_power_of_2(parts)),
            **self._launch(tiles.ONE_WARP),
        )
        return out

    @_or_twin
    def feed_forward(self, inputs: Tensor, up: nn.Linear, down: nn.Linear, activation: Activation) -> Tensor:
        gated, flat = up.out_features != down.in_features, inputs.flatten(0, 1)
        if up in self._quantised and down in self._quantised and len(flat) > tiles.FEW_ROWS:
            wide = self._fp8_linear(self._finish(flat, None, gated=False, quantise=True), up)
            branch = self._fp8_linear(self._finish(wide, activation, gated, quantise=True), down)
            return branch.view(inputs.shape)
        hidden = self._product("expand", inputs, up, activation, half=gated * down.in_features)
        if hidden is None and not gated and activation == "gelu" and up.bias is not None and inputs.is_cuda:
            hidden = torch._addmm_activation(up.bias, flat, up.weight.T, use_gelu=True)
        if hidden is None:
            hidden = self._finish(self.linear(flat, up), activation, gated, quantise=False)[0]
        return self.project(hidden.view(*inputs.shape[:2], -1), down)

    @_or_twin
    def convolve(self, inputs: Tensor, layer: Convolution) -> Tensor:
        parts = self._product("resample", inputs, layer)
        return super().convolve(inputs, layer) if parts is None else parts[0]

    @_or_twin
    def convolve_norm(
        self, inputs: Tensor, layer: nn.Conv1d, norm: nn.GroupNorm, gain: Tensor | None, shift: Tensor | None
    ) -> Tensor:
        features = self._product("convolution", inputs, layer)
        if features is None:
            features = super().convolve(inputs, layer)[None]
        parts, batch, steps, width = features.shape
        out, group = torch.empty_like(features[0], dtype=self._dtype), width // norm.num_groups
        rows.group_norm_mish[batch, norm.num_groups](
            *(features, norm.weight, norm.bias, _table(gain, out), _table(shift, out), out, norm.eps),
            *(steps, width, group, next_power_of_2(steps), next_power_of_2(group), parts),
            **self._launch(tiles.GROUP),
        )
        return out

    def _product(
        self,
        job: Job,
        inputs: Tensor,
        layer: nn.Linear | Convolution,
        activation: Activation | None = None,
        rope: Tensor | None = None,
        half: int = 0,
        rotated: int = 0,
    ) -> Tensor | None:
        """[B, T, inputs] to [parts, B, steps, outputs]; None where the GPU's own library is faster."""
        batch, steps, depth = inputs.shape
        transposed, taps, stride, padding, new_steps = isinstance(layer, nn.ConvTranspose1d), 1, 1, 0, steps
        if isinstance(layer, Convolution):
            taps, stride, padding = geometry_of(layer)
            new_steps = steps * stride if transposed else (steps + 2 * padding - taps) // stride + 1
        count, width = batch * new_steps, layer.weight.shape[transposed]
        cut = tiles.product_tiles(job, count, width, depth, taps, self._shared_bytes)
        if cut is None:
            return None
        shape = (cut.parts, batch, new_steps, half if half and rope is None else width)
        out = inputs.new_empty(shape, dtype=self._dtype if cut.parts == 1 else torch.float32)
        products.product[cdiv(count, cut.rows), cdiv(width, cut.columns), cut.parts](
            *(
                inputs.contiguous(),
                layer.weight,
                layer.bias,
                rope,
                out,
                count,
                width,
                depth,
                activation,
                half,
                rotated,
            ),
            *(taps, stride, padding, transposed, *((steps, new_steps) if taps > 1 else (0, 0))),
            *(cut.rows, cut.columns, cut.depth, cut.parts),
            **self._launch(cut),
        )
        return out

    def _finish(
        self, inputs: Tensor, activation: Activation | None, gated: bool, quantise: bool
    ) -> tuple[Tensor, Tensor]:
        """[rows, width] after its activation; if quantised, in FP8 with each row's scale [rows, 1]."""
        count, width = len(inputs), inputs.shape[1] // (1 + gated)
        out = inputs.new_empty(count, width, dtype=_FP8 if quantise else self._dtype)
        scales = inputs.new_empty(count, 1, dtype=torch.float32)
        cut = tiles.WHOLE_ROW if quantise else tiles.ROW
        block = next_power_of_2(width) if quantise else cut.columns
        rows.finish[count, cdiv(width, block)](
            inputs, out, scales if quantise else None, activation, gated, width, block, **self._launch(cut)
        )
        return out, scales

    def _fp8_linear(self, quantised: tuple[Tensor, Tensor], layer: nn.Linear) -> Tensor:
        (inputs, scales), (weight, weight_scales) = quantised, self._quantised[layer]
        return torch._scaled_mm(
            inputs, weight.T, scales, weight_scales.T, layer.bias, out_dtype=self._dtype, use_fast_accum=True
        )

    def _launch(self, cut: Tiles) -> dict[str, Any]:
        return {
            "OVERLAP": self._overlap,
            "launch_pdl": self._overlap,
            "num_warps": cut.warps,
            "num_stages": cut.stages,
            "enable_fp_fusion": True,  # Triton 3.9 warns that this will no longer be its default.
        }


def _table(values: Tensor | None, like: Tensor) -> tuple[Tensor, int, int] | None:
    """What a kernel needs to read `values` as if they had the shape of `like`, [B, T, width]."""
    if values is None:
        return None
    values = values.expand(like.shape)
    values = values if values.stride(2) == 1 else values.contiguous()
    return values, values.stride(0), values.stride(1)


def _token_stride(heads: Tensor) -> int:
    """Of [B, T, heads, size]. An axis of length 1 may have any stride."""
    return heads.stride(1) if heads.shape[1] > 1 else heads.stride(0)
