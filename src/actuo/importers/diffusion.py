"""LeRobot's `diffusion` policies, onto our own Diffusion model."""

import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from actuo.batch import Shapes
from actuo.checkpoint import Manifest
from actuo.codec.statistics import Statistics
from actuo.embodiment import Embodiment
from actuo.errors import ActuoError
from actuo.images import Framing
from actuo.importers.base import CONFIG, Allocate, Import, Options, imported_codec
from actuo.importers.lerobot import STATE, Checkpoint, PolicyConfig, read_config
from actuo.importers.processors import BUFFERS
from actuo.models import Model
from actuo.models.chunk import NetworkConfig
from actuo.models.diffusion import Diffusion, DiffusionConfig
from actuo.nn.diffusion import NoiseSchedule
from actuo.nn.encoders import CameraEncoder, VisionConfig
from actuo.nn.pretrained_files import KeyMap, Stored, TensorFiles
from actuo.nn.unet import FilmBlock

_BASIC, _BOTTLENECK = (64, 128, 256, 512), (256, 512, 1024, 2048)
_RESNETS = {
    "resnet18": (_BASIC, (2, 2, 2, 2)),
    "resnet34": (_BASIC, (3, 4, 6, 3)),
    "resnet50": (_BOTTLENECK, (3, 4, 6, 3)),
    "resnet101": (_BOTTLENECK, (3, 4, 23, 3)),
    "resnet152": (_BOTTLENECK, (3, 8, 36, 3)),
}
# Our names to LeRobot's, applied in turn.
_UNET_NAMES = (
    (r"^level\.0", "diffusion_step_encoder.1"),
    (r"^level\.2", "diffusion_step_encoder.3"),
    (r"^output\.0", "final_conv.0.block"),
    (r"^output\.1", "final_conv.1"),
    (r"first(?=\.\d\.[wb])", "conv1.block"),
    (r"second(?=\.\d\.[wb])", "conv2.block"),
    ("film", "cond_encoder.1"),
    ("skip", "residual_conv"),
    ("first", "0"),
    ("second", "1"),
    ("resample", "2"),
    ("^middle", "mid_modules"),
    ("^(down|up)", r"\1_modules"),
)
_CAMERA_NAMES = (
    (r"^backbone\.conv1", "backbone.0"),
    (r"^backbone\.bn1", "backbone.1"),
    *((f"layer{stage}", str(stage + 3)) for stage in range(1, 5)),
    ("^heatmaps", "pool.nets"),
    ("^output", "out"),
)


@dataclass(frozen=True, kw_only=True)
class _Config(PolicyConfig):
    """Defaults have changed between versions, so only the later additions have one: what went before."""

    n_obs_steps: int
    horizon: int
    vision_backbone: Literal["resnet18", "resnet34", "resnet50", "resnet101", "resnet152"]
    resize_shape: tuple[int, ...] | None = None
    crop_ratio: float = 1.0
    crop_shape: tuple[int, ...] | None
    crop_is_random: bool
    use_group_norm: bool
    spatial_softmax_num_keypoints: int
    use_separate_rgb_encoder_per_camera: bool = False  # The tensors' names show this too.
    down_dims: tuple[int, ...]
    kernel_size: int
    n_groups: int
    diffusion_step_embed_dim: int
    use_film_scale_modulation: bool
    noise_scheduler_type: Literal["DDPM", "DDIM"]
    num_train_timesteps: int
    beta_schedule: Literal["squaredcos_cap_v2", "linear", "scaled_linear", "sigmoid"]
    beta_start: float
    beta_end: float
    prediction_type: Literal["epsilon", "sample"]
    clip_sample: bool
    clip_sample_range: float
    num_inference_steps: int | None


def import_diffusion(folder: Path, entries: dict[str, Any], options: Options) -> Import:
    config = read_config(_Config, entries, folder)
    checkpoint = Checkpoint(folder, config, options.training)
    cameras, vectors = config.keys_of("VISUAL"), [STATE, *config.keys_of("ENV")[:1]]
    scales = [checkpoint.scales(key) for key in vectors]
    state = Statistics(*(sum(lists, ()) for lists in zip(*(vars(s).values() for s in scales), strict=True)))
    colours = [checkpoint.scales(key) for key in cameras]
    framing = _framing(config, folder) if cameras else None
    shapes = Shapes(
        state=len(state.mean),
        action=len(checkpoint.actions.mean),
        cameras=len(cameras),
        history=config.n_obs_steps,
        horizon=config.horizon - config.n_obs_steps + 1,
        image_size=max(framing.size) if framing else 96,
        framing=framing,
    )
    embodiment = _named_for_pusht(checkpoint.embodiment(vectors, list(map(checkpoint.camera, cameras))))
    codec = imported_codec(embodiment, shapes, checkpoint.scaling, state, checkpoint.actions)
    manifest = Manifest("diffusion", _model_config(config, framing, folder), config.n_action_steps, (codec,))
    return Import(manifest, partial(_fill, checkpoint.weights, colours, len(scales[0].mean)))


def _framing(config: _Config, folder: Path) -> Framing:
    sizes = {config.input_features[key].shape[1:] for key in config.keys_of("VISUAL")}
    if len(sizes) > 1 or len(config.resize_shape or (0, 0)) != 2 or len(config.crop_shape or (0, 0)) != 2:
        raise ActuoError(f"{folder / CONFIG} needs cameras of one size, and shapes as [height, width].")
    height, width = config.resize_shape or sizes.pop()
    if config.resize_shape:
        return Framing(height, width, stretch=True, resizer="torch-antialiased")
    return Framing(height, width)  # LeRobot takes no other size, so ours is as good a resizer as any.


def _model_config(config: _Config, framing: Framing | None, folder: Path) -> DiffusionConfig:
    widths = config.down_dims
    network = NetworkConfig(
        "unet",
        width=widths[0] if widths else 0,
        depth=len(widths),
        level_width=config.diffusion_step_embed_dim,
        widths=widths,
        kernel=config.kernel_size,
        groups=config.n_groups,
        gains=config.use_film_scale_modulation,
    )
    shape = "cosine" if config.beta_schedule == "squaredcos_cap_v2" else config.beta_schedule
    return DiffusionConfig(
        network,
        _vision_config(config, framing, folder) if framing else VisionConfig(),
        sampling_steps=config.num_inference_steps or config.num_train_timesteps,
        predicts_clean=config.prediction_type == "sample",
        sampler="ddpm" if config.noise_scheduler_type == "DDPM" else "ddim",
        spacing="leading",
        clip=config.clip_sample_range if config.clip_sample else None,
        schedule=NoiseSchedule(shape, config.num_train_timesteps, config.beta_start, config.beta_end),
        past_steps=config.n_obs_steps - 1,
    )


def _vision_config(config: _Config, framing: Framing, folder: Path) -> VisionConfig:
    height, width = framing.size
    rows, columns = config.crop_shape or framing.size
    if config.resize_shape:  # Then the ratio decides, whatever `crop_shape` says.
        rows, columns = int(height * config.crop_ratio), int(width * config.crop_ratio)
    if not (0 < rows <= height and 0 < columns <= width):
        raise ActuoError(f"{folder / CONFIG} crops {rows} × {columns} pixels out of {height} × {width}.")
    top, left = (
        round((height - rows) / 2),
        round((width - columns) / 2),
    )  # Halves go to even, as torchvision's.
    widths, depths = _RESNETS[config.vision_backbone]
    return VisionConfig(
        widths,
        stem="classic",
        norm="group" if config.use_group_norm else "frozen",
        keypoints=config.spatial_softmax_num_keypoints,
        shift=min(top, left) / min(height, width) if config.crop_is_random else 0.0,
        jitter=0.0,
        depths=depths,
        bottleneck=widths is _BOTTLENECK,
        window=(top / height, left / width, rows / height, columns / width),
    )


def _named_for_pusht(embodiment: Embodiment) -> Embodiment:
    """A policy with the keys and widths of lerobot/pusht gets the names by which our Push-T pairs them."""
    layout = [camera.key for camera in embodiment.cameras], [(p.key, p.size) for p in embodiment.parts]
    if layout != (["observation.image"], [(STATE, 2), ("action", 2)]):
        return embodiment
    state, camera = replace(embodiment.state[0], name="pusher"), replace(embodiment.cameras[0], name="img")
    return replace(embodiment, state=(state,), cameras=(camera,))


@torch.no_grad()
def _fill(
    weights: TensorFiles, colours: list[Statistics], state: int, model: Model, allocate: Allocate
) -> None:
    """`state` is the width of the robot's own, without the environment's."""
    assert isinstance(model, Diffusion)
    derived = [name for name in weights.shapes if name.endswith((".num_batches_tracked", ".pool.pos_grid"))]
    stored, keys = _stored_layers(model, weights)
    weights.check(stored, keys, [*derived, *BUFFERS])
    allocate(model)
    weights.fill(stored, keys, [*derived, *BUFFERS])
    model.alpha_bars.copy_(torch.tensor(model.config.schedule.alpha_bars))
    for camera, colour in zip(model.encoder.cameras, colours, strict=True):
        assert isinstance(camera, CameraEncoder)
        camera.pixel_mean.copy_(255 * torch.tensor(colour.mean))
        camera.pixel_std.copy_(255 * torch.tensor(colour.std))
    # LeRobot lists the environment's state after the cameras, and we list it before them.
    frames = torch.arange(model.shapes.history * model.encoder.width).view(model.shapes.history, -1)
    own, seen, environment = frames.tensor_split([state, model.encoder.width - model.shapes.state + state], 1)
    order = torch.cat([own, environment, seen], dim=1).flatten()
    for block in (module for module in model.network.modules() if isinstance(module, FilmBlock)):
        context = block.film.weight[:, -len(order) :]
        context.copy_(context[:, order])


def _stored_layers(model: Diffusion, weights: TensorFiles) -> tuple[nn.Module, KeyMap]:
    """The layers that the file has, and its names for them. A shared encoder is copied to each camera."""
    unet = weights.first_of("diffusion.unet._orig_mod.", "diffusion.unet.")  # The first if it was compiled.
    is_shared = not any(name.startswith("diffusion.rgb_encoder.0.") for name in weights.shapes)
    layers = nn.ModuleDict({"unet": model.network})
    names = {f"unet.{name}": unet + _renamed(name, _UNET_NAMES) for name in model.network.state_dict()}
    for slot, camera in enumerate(model.encoder.cameras):
        root = "diffusion.rgb_encoder." if is_shared else f"diffusion.rgb_encoder.{slot}."
        encoder = layers[str(slot)] = nn.ModuleDict(dict(camera.named_children()))
        names |= {f"{slot}.{name}": root + _renamed(name, _CAMERA_NAMES) for name in encoder.state_dict()}
    return layers, {ours: Stored((theirs,)) for ours, theirs in names.items()}


def _renamed(name: str, renames: tuple[tuple[str, str], ...]) -> str:
    for ours, theirs in renames:
        name = re.sub(ours, theirs, name)
    return name
