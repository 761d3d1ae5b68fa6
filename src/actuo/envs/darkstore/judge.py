"""Decides whether a request has been met, and if not, what went wrong."""

from actuo.envs.darkstore.scene import Request
from actuo.envs.darkstore.situation import Situation

_REST_STEPS = 2  # A bouncing product is still for an instant.
_LIFTED = 0.05  # Of a product's centre, in metres. None lies that high.


class Judge:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._rested: dict[int, int] = {}  # Steps for which each product has lain still in a tote.
        self._lifted: set[int] = set()
        self._closed_on_nothing = False
        self._dropped = False
        self.packed_share = 0.0
        self.verdict: str | None = None  # Once given, it stands.

    def watch(self, now: Situation) -> None:
        wanted, tote = self._request.products, self._request.tote
        loose = {p: now.tote_of(p) for p in range(len(now.products)) if p not in now.touched}
        self._rested = {
            p: self._rested.get(p, 0) + 1 for p, where in loose.items() if where is not None and now.still[p]
        }
        delivered = [p for p, steps in self._rested.items() if steps >= _REST_STEPS]
        if now.held is not None and now.products[now.held, 2] > _LIFTED:
            self._lifted.add(now.held)
        self._closed_on_nothing |= now.closed_on_nothing
        self._dropped |= any(p in self._lifted and loose[p] is None and now.still[p] for p in loose)
        self.packed_share = sum(p in wanted and loose[p] == tote for p in delivered) / len(wanted)
        strays = [p for p in range(len(now.products)) if p not in wanted and now.tote_of(p) is not None]
        if self.verdict:
            return
        if set(strays) & set(delivered):
            self.verdict = "wrong product"
        elif any(loose[p] != tote for p in delivered):
            self.verdict = "wrong tote"
        elif self.packed_share == 1 and not strays:
            self.verdict = "success"

    def verdict_at_time_out(self) -> str:
        """The gravest thing that happened."""
        if self._lifted - set(self._request.products):
            return "wrong product"
        return "drop" if self._dropped else "missed grasp" if self._closed_on_nothing else "time-out"
