"""Which fit a ``Kernel`` is under an agent: sound where its premise is stated, and else pooled or adaptive."""

from typing import Any

from rekwire.features import Observation
from rekwire.regressors.fit import Fit
from rekwire.regressors.inducing.fit import inducing_fit
from rekwire.regressors.kernel.adaptive import AdaptiveKernel
from rekwire.regressors.kernel.exact import ExactKernel
from rekwire.regressors.kernel.pooled import PooledFit
from rekwire.regressors.problem import Problem
from rekwire.regressors.refitted import Refitted


def choose_fit(given: Any, problem: Problem) -> Fit | None:
    if not problem.relabelled:
        return None  # Labels that never change are best learned one at a time, as it does alone.
    design = problem.inputs(default=Observation(bias=False))
    stated = given.signal is not None and (given.noise is not None or given.white) and given.norm_bound
    if stated and not problem.calibrated:
        return Refitted(ExactKernel(given, problem), problem)
    pools = given.signal is None and design.per_action and design.width > 0 and problem.shared
    if pools and (problem.long or problem.gamma or given.inducing or given.max_inputs):
        return PooledFit(given, problem)
    if given.inducing or given.max_inputs:
        raise ValueError(
            "inducing and max_inputs need the default kernel, shared stages, and features of the state alone; "
            "leave them unset here"
        )
    settings = {"kernel": given.signal, "noise": given.sigma if given.noise is not None or given.white else None}
    settings |= {name: getattr(given, name) for name in ("norm_bound", "ridge", "max_places", "slack")}
    fit = inducing_fit(AdaptiveKernel(**settings), problem)
    # Exact labels lose little by thinning.
    fit.pools = pools and not (problem.recurs or problem.facts.deterministic)
    return fit
