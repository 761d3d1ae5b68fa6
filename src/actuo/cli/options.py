"""Options that several commands share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from tyro.conf import Positional

if TYPE_CHECKING:
    from actuo.interface import Policy


@dataclass(frozen=True, kw_only=True)
class PolicyOptions:
    policy: Positional[str]
    """A run folder, a Hugging Face id, or (to evaluate) a ws:// address or `expert`."""
    embodiment: str | None = None
    """Which robot, of a policy trained on several."""
    device: str | None = None
    """cpu, cuda, cuda:N or mps. By default a GPU if there is one."""
    sampler: Literal["ddim", "ddpm"] | None = None
    """For diffusion, in place of the policy's own."""
    sampling_steps: int | None = None
    """For diffusion and flow, in place of the policy's own."""
    temperature: float | None = None
    """Scales the sampling noise, in place of the policy's own. 1 is the demonstrations' full variety."""

    def load(self) -> "Policy":
        from actuo.loading import load_policy

        return load_policy(
            self.policy,
            embodiment=self.embodiment,
            device=self.device,
            sampler=self.sampler,
            sampling_steps=self.sampling_steps,
            temperature=self.temperature,
        )
