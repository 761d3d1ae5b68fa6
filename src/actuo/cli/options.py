"""Options that several commands share."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import Positional, arg

if TYPE_CHECKING:
    from actuo.interface import Policy


@dataclass(frozen=True, kw_only=True)
class PolicyOptions:
    policy: Annotated[Positional[str], arg(metavar="POLICY")]
    """A run folder, a Hugging Face id, a peer's checkpoint, a ws:// address, or (to evaluate) `expert`."""
    embodiment: Annotated[str | None, arg(metavar="NAME|FILE")] = None
    """Which robot, of a policy trained on several; or a TOML file that declares what a policy leaves open."""
    device: str | None = None
    """cpu, cuda, cuda:N or mps. By default a GPU if there is one."""
    precision: Literal["auto", "float32", "bf16", "fp8"] = "auto"
    """Of large matrices. auto is bf16 for a large model where the hardware has it."""
    fused: bool = True
    """On CUDA, use fused kernels and graphs."""
    sampler: Literal["ddim", "ddpm"] | None = None
    """For diffusion, in place of the policy's own."""
    sampling_steps: int | None = None
    """For diffusion and flow, in place of the policy's own."""
    temperature: float | None = None
    """Scales the sampling noise, in place of the policy's own. 1 is the demonstrations' full variety."""
    tokenizer: str | None = None
    """For an imported π0.5: a tokenizer.json, its folder or a Hugging Face id."""
    lerobot_version: Literal["0.4", "0.5"] | None = None
    """For a LeRobot π0.5: the version that trained it, where 0.5 stands for later ones too. By default it is
    told from the files."""

    def load(self) -> "Policy":
        from actuo.loading import load_policy

        options = {field.name: getattr(self, field.name) for field in fields(PolicyOptions)}
        return load_policy(options.pop("policy"), **options)


@dataclass(frozen=True, kw_only=True)
class PacedOptions(PolicyOptions):
    """For commands in which a robot acts on the policy's chunks."""

    execute: int | None = None
    """Steps of each chunk to run, in place of the policy's own number."""
    chunking: Literal["realtime", "naive", "pause"] = "realtime"
    """While a reply is late: go on and have it continue the motion, go on without that, or stand still."""
    subtask_period_s: float = 1
    """How often a policy with subtasks names the next."""
