"""KWIK kernel ridge regression.

It is linear regression on a dictionary's features ψ(x), where a function of norm B differs from its projection
by at most B ρ(x). That error enters the width. With exact labels, the width is B ρ(x) alone: B times the
posterior standard deviation.

Where B ρ(x) is above ε, the answer is λ whatever the regression says. In a large dictionary the labels of such inputs
wait until an estimate needs them, and are then fitted and audited in blocks, to the same result.
"""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, finite_number, finite_vector, require_memory, whole
from rekwire.regressors.alarm import ROUNDING
from rekwire.regressors.fit import Fit
from rekwire.regressors.kernel.choice import choose_fit
from rekwire.regressors.kernel.dictionary import NUGGET, Dictionary, split_white
from rekwire.regressors.linear.ellipsoid import EllipsoidRegressor
from rekwire.regressors.problem import Problem, Stage

EXACT_PLACES = 256  # Up to here every distinct input becomes a place, so the fit is exact kernel ridge.
BLOCKS = 64, 1024  # The fewest waiting labels that are worth a block, and the most in one.


class Kernel(EllipsoidRegressor):
    """Kernel ridge regression that answers where its confidence interval is narrow.

    Holds for a function whose norm in the kernel's Hilbert space is at most ``norm_bound``, on inputs chosen by
    any adversary. Time and memory follow the number of inducing points, not the number of labels.

    Under ``Rekwire`` that takes ``kernel``, ``noise`` and ``norm_bound``. With any of them unset there is no premise
    to rest on, and it works as an ``AdaptiveKernel`` with the settings that it has.

    Args:
        kernel: Any scikit-learn kernel; RBF and Matérn are compiled. Alone, ``RBF(1.0)`` by default. A
            ``WhiteKernel`` term counts as noise on the labels.
        epsilon: The accuracy of every answer.
        delta: The chance that any answer, ever, is less accurate.
        noise: The noise is this sub-Gaussian. Alone, 1 by default.
        norm_bound: A bound on the function's norm. Alone, 10 by default.
        ridge: The penalty; by default ``noise**2 / norm_bound**2``.
        cells: How many distinct inputs there can be. Only ``budget`` needs it.
        max_places: The most inducing points. Past it answers stay sound, and new regions stay λ.
        inducing: Under an agent, the inducing points of one adaptive fit that all stages share. By default 16 ∛n
            for n transitions, up to 600. Setting this or ``max_inputs`` asks for that fit at any horizon.
        max_inputs: The most transitions that it keeps; 200,000 by default.
        slack: How far the truth may be from such a function.
        audit: Test intervals against later labels, and forget and widen if they are refuted.

    >>> from sklearn.gaussian_process.kernels import RBF
    >>> regressor = Kernel(RBF(0.3), epsilon=0.1, noise=0.0, norm_bound=1.0)
    >>> regressor.update([0.0], 0.5)
    >>> round(regressor.predict([0.01]), 2), regressor.predict([1.0])
    (0.5, None)
    """

    _latest: Any = None  # the last input and its ρ, since a label usually follows a question about the same input
    _estimated: tuple[float, float] | None = None  # its centre and width, once they are asked for

    def __init__(
        self,
        kernel: Any = None,
        epsilon: float | None = None,
        delta: float | None = None,
        noise: float | None = None,
        norm_bound: float | None = None,
        *,
        ridge: float | None = None,
        cells: int | None = None,
        max_places: int = 5000,
        inducing: int | None = None,
        max_inputs: int | None = None,
        slack: float = 0.0,
        audit: bool = True,
    ) -> None:
        super().__init__(noise, norm_bound, ridge, epsilon, delta, slack, audit)
        if kernel is not None and not (callable(kernel) and hasattr(kernel, "diag")):
            raise TypeError(f"kernel={kernel!r} is no kernel; pass one from sklearn.gaussian_process.kernels")
        self.kernel, (self.signal, self.white) = kernel, split_white(kernel)
        self.sigma = math.sqrt(self.white + (self.sigma if noise is not None or not self.white else 0.0) ** 2)
        self.cells: int | None = whole("cells", cells)
        self.max_places: int = whole("max_places", max_places)
        require_memory(8 * self.max_places**2, f"max_places={self.max_places:,}", "pass a smaller limit")
        self.inducing: int | None = whole("inducing", inducing, 2)
        self.max_inputs: int | None = whole("max_inputs", max_inputs, 10)
        if inducing and inducing > max_places:
            raise ValueError(f"inducing={inducing} is above max_places={max_places}; raise that too")
        self.dimension: int | None = None
        self.largest_prior = 0.0
        self.dictionary: Dictionary | None = None
        self.waiting: list[tuple[float, float, float]]  # each label with its bias, and its place's own feature
        self.weights: Floats  # for the features, where it interpolates
        self._forget()

    def configure(self, stage: Stage) -> None:
        super().configure(stage)
        self.sigma = math.sqrt(self.white + self.sigma**2)
        self.cells = self.cells or (stage.cells if stage.cells and stage.cells <= self.max_places else None)
        self._forget()

    def attach(self, problem: Problem) -> Fit | None:
        return choose_fit(self, problem)

    def evidence(self, x: Any) -> float:
        """The noise's variance over the posterior's. With exact labels, it is 1 where the width is ε."""
        Kernel.estimate(self, x)
        if self.dictionary is None:
            return 0.0
        unexplained = self._latest[1] ** 2
        variance = unexplained + (0.0 if self.interpolates else self.model.ridge * self.model.leverage)
        ridge = max(self.model.ridge, (self.tolerance / self.model.norm_bound) ** 2 * self.interpolates)
        return max(ridge / (variance + 1e-300) - ridge / (self.dictionary.prior + 1e-300), 0.0)

    def predict(self, x: Any) -> float | None:
        if self.places >= EXACT_PLACES and getattr(self.estimate, "__func__", None) is Kernel.estimate:
            residual = self._project(finite_vector("the input", x, self.dimension))[1]
            if self.model.norm_bound * residual > self.tolerance:
                return None
        return super().predict(x)

    def estimate(self, x: Any) -> tuple[float, float]:
        vector = finite_vector("the input", x, self.dimension)
        self._catch_up()
        estimate = self._estimated = self._estimate(*self._project(vector))
        return estimate

    def _project(self, vector: Floats) -> tuple[Dictionary, float]:
        dictionary = self.dictionary or Dictionary(self.signal, len(vector))
        if self._latest and self._latest[0] == vector.tobytes():
            return dictionary, self._latest[1]
        residual = dictionary.project(vector)
        self._latest, self._estimated = (vector.tobytes(), residual) if self.dictionary else None, None
        return dictionary, residual

    def update(self, x: Any, y: float) -> None:
        vector, label = finite_vector("the input", x, self.dimension), finite_number("the label", y)
        self.dimension = len(vector)
        if not self._wait(vector, label):
            self._catch_up()
            self._learn(vector, label)

    def _wait(self, vector: Floats, label: float) -> bool:
        """Make the input a place, if it is λ for its ρ alone, and leave its label for later."""
        if self.interpolates or self.places < EXACT_PLACES:
            return False
        dictionary, residual = self._project(vector)
        bias = self.model.norm_bound * residual
        if not (bias > self.tolerance and self._is_new_place(dictionary, residual, bias)):
            return False
        self.largest_prior, self._latest = max(self.largest_prior, dictionary.prior), None
        bias = self.model.norm_bound * dictionary.add(vector, residual)
        self.waiting.append((label, bias, dictionary.features[dictionary.size - 1]))
        return True

    def _catch_up(self) -> None:
        """Fit the labels that wait. They belong to the last places, whose features are their rows of L."""
        while self.waiting and (dictionary := self.dictionary):
            first = dictionary.size - len(self.waiting)
            count = min(len(self.waiting), BLOCKS[1]) if len(self.waiting) >= BLOCKS[0] else 1
            labels, biases, own_features = np.transpose(self.waiting[:count])
            features = dictionary.rows(first, first + count)
            np.fill_diagonal(features[:, first:], own_features)
            self._widen(first + count)
            if count > 1:
                alarmed = self.model.update_block(features, labels, biases)
            else:
                self.model.x = features[0]
                alarmed = 0 if self.model.update(labels[0], biases[0]) > 0 else None
            if alarmed is None:
                del self.waiting[:count]
                continue
            later = zip(dictionary.places[first + alarmed + 1 :], self.waiting[alarmed + 1 :], strict=False)
            self._start_again()
            for place, (label, *_) in later:
                Kernel.update(self, place, label)

    def _learn(self, vector: Floats, label: float) -> None:
        self.dictionary = self.dictionary or Dictionary(self.signal, len(vector))
        (dictionary, residual), model, self._latest = self._project(vector), self.model, None
        self.largest_prior = max(self.largest_prior, dictionary.prior)
        if self.interpolates or self._is_new_place(dictionary, residual, math.inf):
            centre, width = self._estimated or self._estimate(dictionary, residual)
            if self._is_new_place(dictionary, residual, width):
                residual = dictionary.add(vector, residual)
                if self.interpolates:
                    self.weights = np.append(self.weights, (label - centre) / dictionary.pivot)
        if self.interpolates:
            refuted = self.audit and model.alarm.rings(0, label - centre, width, ROUNDING * self.tolerance)
        else:
            self._widen(dictionary.size)
            model.x = dictionary.features
            refuted = model.update(label, model.norm_bound * residual) > 0
        if refuted:
            self._start_again()

    def _widen(self, dimension: int) -> None:
        model = self.model
        if dimension > len(model.factor.work):
            model.factor = model.factor.widened(min(max(2 * len(model.factor.work), self.places), self.max_places))
        model.factor.dimension = dimension

    def _start_again(self) -> None:
        self.note_alarm(self.model.alarm.labels)
        self._forget()

    @property
    def places(self) -> int:
        """The size of the dictionary."""
        return self.dictionary.size if self.dictionary else 0

    @property
    def full(self) -> bool:
        """Whether the dictionary has reached ``max_places``."""
        return self.places >= self.max_places

    @property
    def budget(self) -> float | None:
        """The most λ that it can answer on ``cells`` distinct inputs. It ends with an alarm."""
        if self.cells is None or self.cells > self.max_places or self.events:
            return None
        prior = self.largest_prior or 1.0
        bias = self.model.norm_bound * math.sqrt(2 * NUGGET * prior)
        if self.interpolates:
            return self.cells if bias <= self.tolerance else None
        return self.model.budget(self.cells, math.sqrt(prior), bias)

    def _forget(self) -> None:
        # After four alarms a wider norm has not helped, so it expects scatter.
        self.interpolates = self.sigma == 0 and self.slack == 0 and self.ridge is None and len(self.events) < 4
        self.dictionary, self._latest, self.waiting = None, None, []
        self.model = self.new_ellipsoid(16, 1.0)
        self.model.factor.dimension = 0
        self.weights = np.zeros(0)

    def _estimate(self, dictionary: Dictionary, residual: float) -> tuple[float, float]:
        features, bias = dictionary.features[: dictionary.size], self.model.norm_bound * residual
        if self.interpolates:
            return float(features @ self.weights), bias
        self.model.x = dictionary.features
        centre, width = self.model.estimate()
        return centre, width + bias

    def _is_new_place(self, dictionary: Dictionary, residual: float, width: float) -> bool:
        if self.full or residual**2 <= 2 * NUGGET * dictionary.prior:
            return False
        if dictionary.size < (self.cells or EXACT_PLACES):
            return True
        # Approximation errors add up like sqrt(places) times their size, and must stay well below ε.
        tolerated = self.tolerance / (8 * math.sqrt(dictionary.size))
        return width > self.tolerance and self.model.norm_bound * residual > tolerated
