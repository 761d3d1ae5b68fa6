"""Opens any policy by its source. A remote one needs no torch."""

from pathlib import Path
from typing import Literal

from actuo.embodiment.declaring import declare
from actuo.errors import ActuoError
from actuo.interface import Policy, is_address


def load_policy(
    source: str | Path,
    *,
    embodiment: str | Path | None = None,
    device: str | None = None,
    precision: Literal["auto", "float32", "bf16", "fp8"] = "auto",
    fused: bool = True,
    sampler: str | None = None,
    sampling_steps: int | None = None,
    temperature: float | None = None,
    tokenizer: str | Path | None = None,
    lerobot_version: Literal["0.4", "0.5"] | None = None,
) -> Policy:
    """Loads a run, a LeRobot or openpi checkpoint or a Hugging Face id, or connects to a `ws(s)://` address.

    `embodiment` picks one robot of a policy trained on several, or is a .toml file that declares what a
    policy leaves open. `device` defaults to a GPU if there is one, and `fused` allows the fast path there.
    `tokenizer` and `lerobot_version` are for an imported π0.5. The others replace the settings for sampling.
    """
    given = {"sampler": sampler, "sampling_steps": sampling_steps, "temperature": temperature}
    sampling = {name: value for name, value in given.items() if value is not None}
    is_file = isinstance(embodiment, Path) or str(embodiment).lower().endswith(".toml")
    name = None if is_file or embodiment is None else str(embodiment)
    policy: Policy
    if is_address(source):
        from actuo.remote.client import RemotePolicy

        if sampling or device or tokenizer or lerobot_version or precision != "auto" or not fused:
            raise ActuoError(
                f"Give the device and sampling options to the server at {source}, not its client."
            )
        policy = RemotePolicy(str(source))
        if name and "embodiments" in policy.metadata:
            policy.close()
            policy = RemotePolicy(str(source), name)
    elif source == "expert":
        raise ActuoError("An expert exists only inside its environment: use `actuo eval expert --env ENV`.")
    else:
        from actuo.importers import Options
        from actuo.policy.opening import open_policy

        options = Options(embodiment, tokenizer, lerobot_version)
        policy = open_policy(source, name, sampling, options, device, precision, fused)
    if embodiment and (is_file or "embodiments" not in policy.metadata):
        try:
            declare(policy, name or Path(embodiment).expanduser())
        except ActuoError:
            policy.close()
            raise
    return policy
