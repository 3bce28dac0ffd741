"""A copy of anyone's regressor for each stage."""

import copy
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Saved
from rekwire.agents.setup import Setup
from rekwire.regressors import IntervalRegressor, Kernel
from rekwire.regressors.protocol import ask


class Copies(Saved):
    """The copies, and the updates that each was given.

    A checkpoint holds those updates and replays them, unless the regressor offers ``state_dict`` and
    ``load_state_dict``. Stages often see the same inputs, so an update names its input by number.
    """

    def __init__(self, setup: Setup, inputs: list[Floats]) -> None:
        self.prototype, self.inputs, self.filled = setup.regressor, inputs, _filled_settings(setup)
        self.numbers: list[list[int]] = [[] for _ in self.filled]
        self.labels: list[list[float]] = [[] for _ in self.filled]
        self._live: dict[int, Any] = {}

    def __getitem__(self, stage: int) -> Any:
        if stage not in self._live:
            regressor = self._blank(stage)
            for number, label in zip(self.numbers[stage], self.labels[stage], strict=True):
                regressor.update(self.inputs[number].copy(), label)
            self._live[stage] = regressor
        return self._live[stage]

    def predict(self, stage: int, x: Floats) -> float:
        """The answer, with NaN for λ."""
        return ask(self[stage], x)

    def update(self, stage: int, number: int, label: float) -> None:
        """Give input ``number`` its label."""
        self[stage].update(self.inputs[number].copy(), label)
        self.numbers[stage].append(number)
        self.labels[stage].append(label)

    def rebuild(self, stage: int, numbers: list[int], labels: list[float]) -> None:
        """Make the stage's copy one that was given just these updates."""
        if (numbers, labels) != (self.numbers[stage], self.labels[stage]):
            self.numbers[stage], self.labels[stage] = numbers, labels
            self._live.pop(stage, None)

    def budgets(self) -> list[float | None]:
        """Each copy's own budget."""
        return [getattr(self[stage], "budget", None) for stage in range(len(self.filled))]

    def _blank(self, stage: int) -> Any:
        return self.prototype.blank(**self.filled[stage]) if self.filled[stage] else copy.deepcopy(self.prototype)

    def __getstate__(self) -> dict[str, Any]:
        offers_state = hasattr(self.prototype, "state_dict") and hasattr(self.prototype, "load_state_dict")
        states = {stage: regressor.state_dict() for stage, regressor in self._live.items()} if offers_state else {}
        return super().__getstate__() | {"_live": states}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_live": {}})
        for stage, saved in state["_live"].items():
            self._live[stage] = self._blank(stage)
            self._live[stage].load_state_dict(saved)


def _filled_settings(setup: Setup) -> list[dict[str, Any]]:
    """For each stage, what the task's facts supply. A class that is not one of ours is copied as it is."""
    regressor, horizon = setup.regressor, setup.facts.horizon
    if not isinstance(regressor, IntervalRegressor):
        return [{} for _ in range(horizon)]
    sizes = setup.sizes()
    columns = {"epsilon": np.maximum(setup.epsilons(), 1e-3 * sizes * (setup.epsilons() == 0))}
    columns["delta"] = np.full(horizon, setup.delta / horizon)
    extra = {}
    if type(regressor) is Kernel:
        # As for a few places that are far apart, each as large as a value can be.
        columns |= {"noise": setup.noises(), "norm_bound": setup.norm_bounds(4, 1.0)}
        cells = setup.space.size and setup.space.size * setup.space.actions
        extra = {"cells": regressor.cells or (cells if cells and cells <= regressor.max_places else None)}
    names = [name for name in columns if name in regressor.settings()]
    return [{name: float(columns[name][stage]) for name in names} | extra for stage in range(horizon)]


def claim_for_plugin(setup: Setup) -> tuple[str, str]:
    """The guarantee that a regressor which is known only by its protocol can give."""
    name = type(setup.regressor).__name__
    if getattr(setup.regressor, "guarantee", None) == "none":
        return "none", f"{name}'s width is a heuristic"
    if not setup.facts.deterministic:
        return ("none", f"on random transitions, {name}'s labels depend on values that were fitted on the same data")
    return "assumed", f"it holds if {name} is a sound KWIK regressor for every backup"
