"""Which of a policy's robots an observation comes from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from actuo.codec import Codec
from actuo.codec.reading import Readings
from actuo.embodiment import Embodiment
from actuo.errors import ActuoError


class Robots:
    def __init__(self, codecs: Sequence[Codec], only: str | None = None) -> None:
        self.codecs = {codec.embodiment.name: codec for codec in codecs}
        if only is not None:
            self.codecs = {only: self.named(only)}

    def named(self, name: object) -> Codec:
        if not isinstance(name, str) or name not in self.codecs:
            raise ActuoError(f"This policy drives {', '.join(self.codecs)}, not the embodiment {name!r}.")
        return self.codecs[name]

    def read(self, observation: Mapping[str, Any]) -> tuple[Codec, Readings]:
        """As the observation's `embodiment`, or else as the one robot whose keys and shapes it has."""
        name = observation.get("embodiment")
        if name is None and len(self.codecs) > 1:
            return self._recognise(observation)
        codec = next(iter(self.codecs.values())) if name is None else self.named(name)
        return codec, codec.read(observation)

    def _recognise(self, observation: Mapping[str, Any]) -> tuple[Codec, Readings]:
        fitting, faulty = [], defaultdict(list)
        for name, codec in self.codecs.items():
            try:
                fitting.append((codec, codec.read(observation)))
            except ActuoError as error:
                faulty[str(error)].append(name)
        if not fitting:
            faults = (f"As {', '.join(names)}: {fault}" for fault, names in faulty.items())
            raise ActuoError(f"The observation fits none of this policy's robots. {' '.join(faults)}")
        codec, readings = fitting[0]
        # Were its keys part of another robot's, this could be that robot with one key lost or misspelt.
        covering = sum(_covers(other.embodiment, codec.embodiment) for other in self.codecs.values())
        if len(fitting) > 1 or covering > 1:
            names = ", ".join(self.codecs)
            raise ActuoError(f"The observation fits several robots. Set its 'embodiment' to one of {names}.")
        return codec, readings


def _covers(whole: Embodiment, part: Embodiment) -> bool:
    """Whether an observation of `whole` has every key that `part` needs, at the same widths."""
    cameras = {camera.key for camera in part.cameras if not camera.optional}
    same_state = all(whole.widths.get(item.key) == part.widths[item.key] for item in part.state)
    return same_state and cameras <= set(whole.observation_keys)
