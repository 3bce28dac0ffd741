"""How an agent fills a regressor's unset settings from the task's facts."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Saved
from rekwire.agents.learner import Ledger
from rekwire.envs.facts import Facts
from rekwire.features import FeatureMap
from rekwire.regressors.protocol import DEFAULT_DELTA
from rekwire.spaces import Space

EPSILON_SHARE = 0.1  # The default ε, as a share of a stage's span of values.


@dataclass
class Setup(Saved):
    """An agent's settings, and the task that it has met. Arrays have one entry for each stage."""

    facts: Facts
    space: Space
    regressor: Any
    features: FeatureMap | None
    ledger: Ledger
    shared: bool = True
    graded: bool = True
    audit: bool = True

    @property
    def delta(self) -> float:
        """The chance of any failure in the whole run."""
        return getattr(self.regressor, "delta", None) or DEFAULT_DELTA

    @property
    def layers(self) -> int:
        """How many sets of data there are: one if stages share theirs."""
        return 1 if self.shared else self.facts.horizon

    def epsilons(self) -> Floats:
        """The regressor's ε, or else a share of the span of the stage's values."""
        spans, given = self.facts.spans(), getattr(self.regressor, "epsilon", None)
        return np.full(len(spans), float(given)) if given else EPSILON_SHARE * spans

    def sizes(self) -> Floats:
        """A positive bound on the absolute values."""
        sizes = np.maximum(abs(self.facts.caps()), abs(self.facts.floors()))[:-1]
        return np.where(sizes > 0, sizes, sizes.max() or 1.0)

    def noises(self) -> Floats:
        """The regressor's noise, or else what the facts imply. After a refutation, at least that."""
        implied, given = self.facts.label_noise(), self.regressor.noise
        return implied if given is None else np.maximum(given, implied * bool(self.ledger.refutations))

    def norm_bounds(self, dimension: int, input_scale: float) -> Floats:
        """The regressor's norm bound, or else a guess: that of one weight as large as a value for each feature."""
        guess, given = math.sqrt(dimension) * self.sizes() / (input_scale or 1.0), self.regressor.norm_bound
        return guess if given is None else np.maximum(given, guess * bool(self.ledger.refutations))

    def ridges(self, dimension: int, norm_bounds: Floats, share: float = 1.0) -> Floats:
        """The regressor's ridge, or else d σ²/B², with a floor that keeps exact labels well conditioned."""
        if self.regressor.ridge:
            return np.full(len(norm_bounds), self.regressor.ridge)
        spread = math.sqrt(share * dimension) * np.maximum(self.noises(), self.regressor.slack)
        return (
            np.maximum(spread, np.minimum(1e-5 * self.sizes(), 1e-3 * self.epsilons() + 1e-7 * self.sizes()))
            / norm_bounds
        ) ** 2

    def weaken(self, **facts: Any) -> None:
        """Give up facts that the data refuted."""
        self.facts = dataclasses.replace(self.facts, **facts)
