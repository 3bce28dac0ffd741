"""KWIK linear regression."""

from typing import Any, NoReturn

import numpy as np

from rekwire._core.basics import finite_number, finite_vector, positive
from rekwire.regressors.fit import Fit
from rekwire.regressors.inducing.fit import inducing_fit
from rekwire.regressors.linear.ellipsoid import LARGEST_INPUT, Ellipsoid, EllipsoidRegressor
from rekwire.regressors.linear.fit import RidgeFit
from rekwire.regressors.linear.projected import Projected
from rekwire.regressors.problem import Problem


class Linear(EllipsoidRegressor):
    """Ridge regression that answers where its confidence ellipsoid is narrow.

    Holds for labels θ·x plus noise, on inputs chosen by any adversary. It sizes itself on the first label.

    Args:
        epsilon: The accuracy of every answer.
        delta: The chance that any answer, ever, is less accurate.
        noise: The noise is this sub-Gaussian: a standard deviation, or half a range. Alone, 1 by default.
        norm_bound: A bound on ‖θ‖. Alone, 10 by default. An agent derives one on a finite task, and never guesses.
        ridge: The penalty; by default ``d * noise**2 / norm_bound**2``.
        input_bound: A bound on ‖x‖. Only ``budget`` needs it.
        slack: How far the truth may be from θ·x.
        audit: Test intervals against later labels, and forget and widen if they are refuted.

    >>> regressor = Linear(epsilon=0.1, noise=0.0, norm_bound=2.0)
    >>> regressor.update([1, 0], 0.5)
    >>> round(regressor.predict([2, 0]), 6), regressor.predict([0, 1])
    (1.0, None)
    """

    def __init__(
        self,
        epsilon: float | None = None,
        delta: float | None = None,
        noise: float | None = None,
        norm_bound: float | None = None,
        *,
        ridge: float | None = None,
        input_bound: float | None = None,
        slack: float = 0.0,
        audit: bool = True,
    ) -> None:
        super().__init__(noise, norm_bound, ridge, epsilon, delta, slack, audit)
        self.input_bound: float | None = positive("input_bound", input_bound)
        self.model: Ellipsoid | None = None

    def estimate(self, x: Any) -> tuple[float, float]:
        model = self._loaded(x)
        estimate = model.estimate()
        if estimate[1] != estimate[1]:
            self._refuse(x)
        return estimate

    def evidence(self, x: Any) -> float:
        """1/(xᵀV⁻¹x), less what the ridge alone gives: n after n labels of ``x`` and of nothing like it."""
        Linear.estimate(self, x)
        if self.model is None or not self.model.leverage:
            return 0.0
        return max(1 / self.model.leverage - self.model.ridge / float(self.model.x @ self.model.x), 0.0)

    def attach(self, problem: Problem) -> Fit:
        listed = None if self.norm_bound else problem.inputs().list_states()
        if listed or self.norm_bound or not problem.relabelled:
            return RidgeFit(self, problem, listed)
        return inducing_fit(Projected(self), problem)

    def update(self, x: Any, y: float) -> None:
        model = self._loaded(x)
        status = model.update(finite_number("the label", y), 0.0)
        if status < 0:
            self._refuse(x)
        if status:
            self.note_alarm(model.alarm.labels)
            model = self.new_ellipsoid(len(model.x), len(model.x))
        self.model = model

    @property
    def budget(self) -> float | None:
        """The most λ that it can answer, given ``input_bound`` and a first label to fix the dimension.

        It grows with the logarithm of the labels given after known answers, and ends with an alarm.
        """
        if self.model is None or self.input_bound is None or self.events:
            return None
        return self.model.budget(self.model.factor.dimension, self.input_bound)

    def _loaded(self, x: Any) -> Ellipsoid:
        """The model, or before the first label an empty one, holding ``x``. It checks the entries itself."""
        model = self.model
        if model is None or type(x) is not np.ndarray or x.shape != model.x.shape:
            x = finite_vector("the input", x, len(model.x) if model else None)
            model = model or self.new_ellipsoid(len(x), len(x))
        model.x[...] = x
        return model

    def _refuse(self, x: Any) -> NoReturn:
        finite_vector("the input", x)
        raise ValueError(f"the input has entries beyond {LARGEST_INPUT}, whose squares overflow; rescale it")
