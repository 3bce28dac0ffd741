"""The confidence ellipsoid that ``Linear`` and ``Kernel`` share, with its audit.

For labels θ·x + b + noise, where ‖θ‖ ≤ B and the noise is σ-sub-Gaussian,

    half-width(x) = (β + sqrt(Σ bᵢ²)) · sqrt(xᵀV⁻¹x) + |b(x)|,    β² = σ² (ln det(V/α) + 2 ln(1/δ)) + α B².

b is what the features cannot represent: the user's ``slack``, and a kernel dictionary's approximation error.
"""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, positive
from rekwire._core.native import Part, jit
from rekwire.regressors.alarm import ROUNDING, Alarm
from rekwire.regressors.confidence import ellipsoid_budget, ellipsoid_radius
from rekwire.regressors.linear.factor import Factor
from rekwire.regressors.problem import Stage
from rekwire.regressors.protocol import DEFAULT_DELTA, IntervalRegressor

DEFAULT_NOISE = 1.0
DEFAULT_NORM_BOUND = 10.0
LARGEST_INPUT = 1e100
PROBATION = 30  # After an alarm, this many labels must test the new fit before it answers again.


class Ellipsoid(Part):
    """One ridge regression with its half-width. Put an input in ``x``, then call ``estimate`` or ``update``."""

    x: Floats
    factor: Factor
    alarm: Alarm
    epsilon: float
    noise: float
    norm_bound: float
    ridge: float
    risk: float
    slack: float
    audited: bool
    for_all: bool  # whether θ may depend on the labels, as it does under an agent
    leverage: float  # xᵀV⁻¹x at the input last estimated
    caution: float  # after an alarm: how many times the unexplained scatter is added to the width
    labels: int
    free_labels: int  # those that followed a known answer
    tested: int  # those that earlier labels could already predict
    bias_squares: float
    residual_squares: float
    scale: float  # the factor of sqrt(xᵀV⁻¹x) in the width
    margin: float  # its constant term

    def __init__(self, owner: EllipsoidRegressor, dimension: int, ridge: float, norm_bound: float) -> None:
        delta = owner.delta or DEFAULT_DELTA
        self.x = np.zeros(dimension)
        self.factor, self.alarm = Factor(dimension, np.array([ridge])), Alarm(delta)
        self.epsilon, self.noise, self.slack, self.audited = owner.tolerance, owner.sigma, owner.slack, owner.audit
        self.norm_bound, self.ridge, self.risk = norm_bound, ridge, -math.log(delta)
        self.for_all = owner.size is not None
        self.caution = 2.0 * (1 + len(owner.events)) if owner.events else 0.0
        self.measure()

    @jit
    def measure(self) -> None:
        beta = ellipsoid_radius(
            self.noise, self.norm_bound, self.ridge, self.factor.log_det[0], self.risk, self.for_all
        )
        self.scale = beta + math.sqrt(self.bias_squares)
        self.margin = self.slack
        if self.caution > 0 and self.tested < PROBATION:
            self.margin = math.inf
        elif self.caution > 0:
            explained = (self.noise + self.slack) ** 2 * (1 + 3 / math.sqrt(self.labels))
            self.margin += self.caution * math.sqrt(max(self.residual_squares / self.labels - explained, 0.0))

    @jit
    def copy_input(self) -> bool:
        x, work, fine = self.x, self.factor.work, True
        for i in range(self.factor.dimension):
            work[i] = x[i]
            fine &= abs(x[i]) <= LARGEST_INPUT
        return fine

    @jit
    def estimate(self) -> tuple[float, float]:
        """The centre and the half-width; NaN if the input is not finite."""
        if not self.copy_input():
            return math.nan, math.nan
        self.leverage = self.factor.whiten(0)
        return self.factor.centre(0), self.scale * math.sqrt(self.leverage) + self.margin

    @jit
    def update(self, y: float, bias: float) -> int:
        """Learn, where the features are off by at most ``bias``. Returns 1 for an alarm and -1 for bad input."""
        if not self.copy_input():
            return -1
        if self.slack + bias > ROUNDING * self.epsilon:
            # A biased label widens the interval everywhere else, so only one that follows λ is worth fitting.
            centre, width = self.estimate()
            if width + bias <= self.epsilon:
                return int(self.refuted_by(y - centre, width + bias))
            self.copy_input()
        residual, leverage = self.factor.absorb(0, y)
        return int(self.count(residual, leverage, bias))

    def update_block(self, inputs: Floats, labels: Floats, biases: Floats) -> int | None:
        """Learn labels that all followed λ. Returns the number of the first that raises an alarm, if one does."""
        for number, (residual, leverage) in enumerate(zip(*self.factor.absorb_block(0, inputs, labels), strict=True)):
            self.factor.log_det[0] += math.log1p(leverage)
            if self.count(residual, leverage, biases[number]):
                return number
        return None

    @jit
    def count(self, residual: float, leverage: float, bias: float) -> bool:
        """Take note of a label that the factor has absorbed. Returns whether it raises an alarm."""
        width = self.scale * math.sqrt(leverage) + self.margin + bias
        self.labels += 1
        self.tested += leverage < 1
        self.free_labels += width <= self.epsilon
        self.bias_squares += (self.slack + bias) ** 2
        self.residual_squares += residual**2 / (1 + leverage)
        self.measure()
        return self.refuted_by(residual, width)

    @jit
    def refuted_by(self, residual: float, width: float) -> bool:
        return self.audited and self.alarm.rings(0, residual, width, max(self.noise, ROUNDING * self.epsilon))

    def budget(self, dimension: int, input_bound: float, bias: float = 0.0) -> float | None:
        settings = (self.epsilon, self.noise, self.norm_bound, self.ridge, self.risk)
        shape = dimension, input_bound, self.slack + bias, float(self.free_labels)
        budget = ellipsoid_budget(*settings, *shape, self.for_all)
        return int(budget) if budget < math.inf else None


class EllipsoidRegressor(IntervalRegressor):
    """The settings of a ridge regressor, and what it does when the audit refutes them."""

    def __init__(self, noise: float | None, norm_bound: float | None, ridge: float | None, *common: Any) -> None:
        super().__init__(*common)
        self.noise: float | None = positive("noise", noise, zero=True)
        self.norm_bound: float | None = positive("norm_bound", norm_bound)
        self.ridge: float | None = positive("ridge", ridge)
        self.sigma = DEFAULT_NOISE if self.noise is None else self.noise
        self.size: float | None = None  # of the labels, once an agent has told it

    def configure(self, stage: Stage) -> None:
        super().configure(stage)
        self.sigma = stage.noise if self.noise is None else self.noise
        self.size = max(map(abs, stage.label_range)) or 1.0

    @property
    def guarantee(self) -> str:
        """Under an agent, a width without the user's ``norm_bound`` is a heuristic."""
        return "none" if self.size and not self.norm_bound else super().guarantee

    def new_ellipsoid(self, dimension: int, ridge_factor: float) -> Ellipsoid:
        """An empty ellipsoid, whose norm bound is ten times wider for each of the first four alarms."""
        widening = 10.0 ** min(len(self.events), 4)
        norm_bound = (self.norm_bound or DEFAULT_NORM_BOUND * (self.size or 1.0)) * widening
        # With exact labels the ridge only keeps rounding errors from being amplified into wrong answers.
        spread = max(math.sqrt(ridge_factor) * max(self.sigma, self.slack), 1e-6 * self.tolerance)
        ridge = self.ridge / widening**2 if self.ridge else (spread / norm_bound) ** 2
        return Ellipsoid(self, dimension, ridge, norm_bound)

    def note_alarm(self, labels: int) -> None:
        self.events.append(
            f"after {labels} labels the data refuted norm_bound, noise or the features, or the target changed; "
            "forgot them, and widened the norm bound and the interval (a heuristic)"
        )
