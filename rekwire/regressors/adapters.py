"""A scikit-learn estimator as a regressor."""

import warnings
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, positive, seeded
from rekwire.features import Observation
from rekwire.regressors.batch import BatchRegressor, Data, Targets
from rekwire.regressors.fit import Fit
from rekwire.regressors.inducing.basis import Basis
from rekwire.regressors.inducing.evidence import ByNeighbours
from rekwire.regressors.inducing.ridge import MAX_INPUTS, basis_for, basis_size, metric_of, states_of
from rekwire.regressors.kernel.dictionary import split_white
from rekwire.regressors.problem import Problem
from rekwire.regressors.refitted import Refitted

MAX_REPEATS = 30  # of one input, for an estimator that takes no weights
PILOT_NOISE = 0.01  # The share of the variance of V that a process takes for noise in choosing its kernel.
LIKENESS = 0.93  # the correlation of an inducing point and its nearest neighbour
FIT_WORK = 2_000_000  # what one call of ``fit`` costs at the least, in multiplications


class Estimator(BatchRegressor):
    """A scikit-learn estimator whose ``predict`` takes ``return_std=True``. Its width is a heuristic.

    It is cloned and fitted for each stage. That would take a Gaussian process hours on a control task, so under an
    agent, on continuous observations, one is made sparse. It chooses its kernel on V at a few hundred inducing points,
    the inputs are scaled to suit their spacing, and one factorization serves every stage.

    Args:
        estimator: A regressor, or a pipeline that ends in one.
        epsilon: It answers where ``deviations`` standard deviations are at most this.
        deviations: The half-width, in standard deviations.
        min_labels: It answers λ until it has this many labels.
        refit: Alone, the share by which the labels grow between fits.
        ridge: For a sparse process, the least noise as a share of the kernel's variance. Errors compound over stages.
    """

    max_inputs = MAX_INPUTS

    def __init__(
        self,
        estimator: Any,
        epsilon: float | None = None,
        *,
        deviations: float = 3.0,
        min_labels: int = 5,
        refit: float = 0.05,
        ridge: float = 0.5,
    ) -> None:
        super().__init__(epsilon, min_labels=min_labels, refit=refit)
        if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
            raise TypeError(f"{estimator!r} is no scikit-learn estimator: it needs fit and predict")
        self.estimator, self.deviations, self.ridge = (
            estimator,
            positive("deviations", deviations),
            positive("ridge", ridge),
        )

    def attach(self, problem: Problem) -> Fit | None:
        if problem.relabelled and self._sparse(problem):
            problem.inputs(default=Observation(bias=False))
            problem.ledger.settings["estimator"] = "sparse, on inputs in adapted units"
        return Refitted(self, problem) if problem.relabelled else None

    def batch(self, data: Data) -> Any:
        return SparseProcess(self, data) if data.problem and self._sparse(data.problem) else Clones(self, data)

    def fitted(self, inputs: Floats, labels: Floats, estimator: Any = None, **options: Any) -> Any:
        from sklearn.base import clone
        from sklearn.exceptions import ConvergenceWarning

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # Of thousands of fits, some end at a bound.
            return seeded(clone(estimator or self.estimator)).fit(inputs, labels, **options)

    @property
    def last_step(self) -> Any:
        return self.estimator[-1] if hasattr(self.estimator, "steps") else self.estimator

    def _sparse(self, problem: Problem) -> bool:
        return hasattr(self.last_step, "log_marginal_likelihood") and not problem.recurs


class Clones:
    """A solver whose weights are a fitted clone for each group. An input's evidence is its number of labels."""

    stage_work = FIT_WORK

    def __init__(self, owner: Estimator, data: Data) -> None:
        from sklearn.utils.validation import has_fit_parameter

        self.owner, self.data, self.weighs = owner, data, has_fit_parameter(owner.estimator, "sample_weight")
        self.own = [np.flatnonzero(data.groups == group) for group in range(data.group_count)]
        self.counts = {
            (x.tobytes(), group): count for x, group, count in zip(data.inputs, data.groups, data.counts, strict=True)
        }

    def solve(self, targets: Targets) -> list[Any]:
        return [self._fit(own, targets.labels) for own in self.own]

    def _fit(self, own: Any, labels: Floats) -> Any:
        counts = self.data.counts[own]
        if counts.sum() < self.owner.min_labels:
            return None
        if self.weighs:
            return self.owner.fitted(self.data.inputs[own], labels[own], sample_weight=counts)
        own = own.repeat(counts.clip(max=MAX_REPEATS).astype(int))
        return self.owner.fitted(self.data.inputs[own], labels[own])

    def probe(self, inputs: Floats) -> tuple[Any, Floats]:
        def answer(models: list[Any]) -> tuple[Floats, Floats]:
            centres, deviations = np.stack([self._predict(model, inputs) for model in models], axis=-1)
            return centres, self.owner.deviations * deviations

        fitted = [self.data.counts[own].sum() >= self.owner.min_labels for own in self.own]
        counts = [[self.counts.get((x.tobytes(), group), 0.0) for group in range(len(fitted))] for x in inputs]
        # Where states do not recur, the estimator's word is all that there is to go by.
        generalizes = not (self.data.problem and self.data.problem.recurs)
        return answer, np.maximum(counts, generalizes) * fitted

    def _predict(self, model: Any, inputs: Floats) -> Floats:
        if model is None:
            return np.array([[0.0], [np.inf]]).repeat(len(inputs), axis=1)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Predicted variances smaller than 0")
                return np.array(model.predict(inputs, return_std=True))
        except TypeError as error:
            raise TypeError(
                f"{self.owner.estimator!r} gives no standard deviation; use one whose predict takes return_std, "
                "such as GaussianProcessRegressor or BayesianRidge"
            ) from error


class SparseProcess(ByNeighbours):
    """A solver with the kernel of a Gaussian process, whose hyperparameters it has the process choose."""

    def __init__(self, owner: Estimator, data: Data) -> None:
        from sklearn.base import clone
        from sklearn.gaussian_process.kernels import RBF, ConstantKernel

        self.owner, metric, states = owner, metric_of(data), states_of(data)
        self.kernel = clone(owner.last_step.kernel or ConstantKernel() * RBF())
        if "theta" in data.memory:
            self.kernel.theta = data.memory["theta"]
        signal, white = split_white(self.kernel)
        spread = np.sqrt(metric(states).var(axis=1).mean()) or 1.0
        self.scaled = lambda points: metric(points).T.astype(float) / spread
        if len(getattr(owner.estimator, "steps", ())) > 1:
            steps, scaled = (
                owner.fitted(self.scaled(states), np.zeros(states.shape[0]), owner.estimator[:-1]),
                self.scaled,
            )
            self.scaled = lambda points: steps.transform(scaled(points))
        points = self.scaled(Basis(states, metric, basis_size(data), None, data.variant).points)
        zoom, mapped = _zoom(signal, points), self.scaled
        basis = basis_for(data, metric, len(points), lambda a, b: signal(zoom * mapped(a), zoom * mapped(b)))
        noise = (white + np.mean(owner.last_step.alpha)) / basis.variance
        super().__init__(data, basis, max(owner.ridge, noise))

    def adapt(self, values: Floats, expected: Floats) -> dict[str, Any]:
        from sklearn.base import clone

        memory = self.data.memory | super().adapt(values, expected)
        labels, inputs = expected[len(expected) // 2], self.scaled(self.anchors)
        if labels.std() > 0 and self.kernel.n_dims and self.owner.last_step.optimizer:
            process = clone(self.owner.last_step).set_params(alpha=PILOT_NOISE, normalize_y=True)
            kernel = self.owner.fitted(inputs, labels, process).kernel_
            if _likeness(split_white(kernel)[0], inputs) > LIKENESS / 2:  # Jagged values can leave no two points alike.
                memory["theta"] = kernel.theta
        return memory


def _likeness(kernel: Any, points: Floats) -> float:
    """The usual correlation of a point with its nearest neighbour."""
    gram = kernel(points)
    return float(np.median((gram - np.diag(gram.diagonal())).max(axis=1) / (gram.diagonal() + 1e-300)))


def _zoom(kernel: Any, points: Floats) -> float:
    """The unit of distance in which the kernel suits the spacing of these points. By bisection."""
    low, high = -12.0, 12.0
    for _ in range(10 * kernel.is_stationary()):
        middle = (low + high) / 2
        low, high = (middle, high) if _likeness(kernel, np.exp(middle) * points) > LIKENESS else (low, middle)
    return float(np.exp((low + high) / 2))
