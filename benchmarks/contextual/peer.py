"""Vowpal Wabbit as a player in the closed loop."""

import numpy as np
import vowpalwabbit

from delayed_ops.simulation.contextual.loop import History
from delayed_ops.simulation.contextual.worlds import World

COMMON = "--cb_explore_adf -q ca -b 20 --quiet"
SETTINGS = (
    "--epsilon 0.05",
    "--squarecb",
    "--squarecb -l 2",
    "--squarecb --gamma_scale 3",
    "--squarecb --gamma_scale 100",
    "--squarecb --gamma_scale 1000",
    "--squarecb --gamma_scale 30 -l 0.1",
)


def as_text(features: dict) -> str:
    words = []
    for name, value in features.items():
        for place, one in enumerate(value) if isinstance(value, list) else [("", value)]:
            words.append(f"{name}={one}" if isinstance(one, str) else f"{name}{place}:{one:.6g}")
    return " ".join(words)


class Examples:
    """A world's requests in Vowpal Wabbit's text format."""

    def __init__(self, world: World) -> None:
        self._offered = world.offered
        self._contexts = [f"shared |c {as_text(row)}" for row in world.contexts.to_pylist()]
        self._items = [f"|a {as_text(row)}" for row in world.items.to_pylist()]

    def unlabelled(self, request: int) -> list[str]:
        return [self._contexts[request], *(self._items[i] for i in self._offered[request].tolist())]

    def labelled(self, request: int, history: History) -> list[str]:
        """The cost is the negated reward, as in Personalizer, which suits it best."""
        lines, place = self.unlabelled(request), history.choices[request] + 1
        cost, chance = -int(history.successes[request]), history.probabilities[request]
        lines[place] = f"0:{cost}:{chance:.6g} {lines[place]}"
        return lines


class VowpalWabbit:
    """It learns each outcome as it comes or, where only clicks come, as each window closes."""

    def __init__(self, world: World, setting: str) -> None:
        self._window, self._examples = world.window, Examples(world)
        self._workspace = vowpalwabbit.Workspace(f"{COMMON} {setting}")

    def chances(self, requests: range) -> np.ndarray:
        return np.array([self._workspace.predict(self._examples.unlabelled(r)) for r in requests])

    def learn(self, served: range, reported: np.ndarray, history: History) -> None:
        if self._window:
            reported = np.arange(max(served.start - self._window, 0), served.stop - self._window)
        for request in reported.tolist():
            self._workspace.learn(self._examples.labelled(request, history))
