"""Which ``Fit`` a regressor gets. That depends on what it can do, never on what it is."""

from typing import Any

from rekwire.regressors.fit import Fit
from rekwire.regressors.problem import Problem
from rekwire.regressors.refitted import Refitted
from rekwire.regressors.replay import Replay

ANSWERING = ("predict", "update", "estimate", "evidence")


def attach(regressor: Any, problem: Problem) -> Fit:
    """The regressor's own fit, or one built on its ``batch``, or else one that replays its updates."""
    fit = regressor.attach(problem) if _speaks_for(regressor, "attach") else None
    if fit is None and problem.relabelled and _speaks_for(regressor, "batch"):
        fit = Refitted(regressor, problem)
    return fit or Replay(regressor, problem)


def _speaks_for(regressor: Any, hook: str) -> bool:
    """Whether it has the hook, and no subclass has since changed the answers that the hook stands in for."""
    for owner in (regressor, *type(regressor).__mro__):
        names = getattr(owner, "__dict__", {})
        if hook in names:
            return names[hook] is not None
        if any(callable(names.get(name)) for name in ANSWERING):
            return False
    return False
