"""REKWIRE, after Li and Littman (2010), with re-labelling."""

from typing import Any, Self

from rekwire._core.basics import fraction, one_of, positive
from rekwire.agents.agent import Agent
from rekwire.agents.balls import sound_count
from rekwire.agents.kernel import kernel_learner
from rekwire.agents.learner import Learner, Ledger
from rekwire.agents.linear import LinearRekwire
from rekwire.agents.plugin import PluginRekwire
from rekwire.agents.rows import over_rows
from rekwire.agents.setup import Setup
from rekwire.agents.tabular import TabularRekwire
from rekwire.envs.task import Task, as_task
from rekwire.features import FeatureMap, Observation, OneHot, as_features
from rekwire.regressors import Kernel, Linear, Tabular
from rekwire.regressors.protocol import require_regressor


class RegressorAgent(Agent):
    """An agent that runs a copy of one regressor for each stage."""

    def __init__(self, regressor: Any, features: Any, audit: bool) -> None:
        if regressor is not None:
            require_regressor(regressor)
        if features is not None:
            as_features(features)
        self.regressor, self.features, self.audit = regressor, features, audit

    def setup(self, task: Task, ledger: Ledger, shared: bool, graded: bool) -> Setup:
        """Choose what was left open from the task's spaces and features."""
        regressor, space = self.regressor, task.space
        features: FeatureMap | None = task.features if self.features is None else as_features(self.features)
        if regressor is None:
            regressor = Linear() if features else Tabular() if space.discrete else Kernel()
        if type(regressor) is Tabular:
            if (space.discrete and self.features is None) or type(features) is OneHot:
                features = None
            if features is None and not space.discrete:
                raise ValueError(
                    f"a table needs discrete observations, and {task.name}'s are continuous; "
                    "pass features=rekwire.features.Grid(...), or use Kernel()"
                )
        elif features is None:
            features = OneHot() if space.size else Observation()
        features = features and features.bind(space)
        ledger.settings |= {"regressor": type(regressor).__name__, "features": features and type(features).__name__}
        audit = self.audit and getattr(regressor, "audit", True)
        return Setup(task.facts, space, regressor, features, ledger, shared, graded, bool(audit))


class Rekwire(RegressorAgent):
    """Explore where a KWIK regressor says λ, keep those transitions, and label them again as later stages learn.

    Args:
        regressor: ``Linear``, ``Kernel``, ``Tabular``, or any object with ``predict`` and ``update``. It is
            copied, and its unset settings are filled from the task's facts. By default ``Linear`` if there are
            features, else ``Tabular`` for discrete observations, else ``Kernel``.
        features: φ(s, a): a function, a feature map, a scikit-learn transformer or a torch module. By default
            the task's own; without any, ``OneHot`` for a finite task and ``Observation`` for others.
        share_stages: Whether each transition serves every stage. By default, if the task is stationary.
        optimism: ``"graded"`` acts on estimates with a small bonus. ``"cap"`` values every λ at the most that
            could be earned, as strict KWIK does. Neither changes what counts as known.
        audit: Whether to test the premises as it goes, and recover if the data refute one.

    >>> import rekwire as rk
    >>> agent, task = rk.Rekwire(), rk.envs.Fork()
    >>> rk.run(agent, task, episodes=500, seed=0).guarantee
    'proved'
    >>> task.policy_value(agent.act)
    0.2
    """

    def __init__(
        self,
        regressor: Any = None,
        features: Any = None,
        *,
        share_stages: bool | None = None,
        optimism: str = "graded",
        audit: bool = True,
    ) -> None:
        super().__init__(regressor, features, audit)
        self.share_stages, self.optimism = share_stages, one_of("optimism", optimism, ("graded", "cap"))

    @classmethod
    def from_accuracy(
        cls, task: Any, epsilon: float, delta: float = 0.05, features: Any = None, share_stages: bool | None = None
    ) -> Self:
        """Strict tabular REKWIRE that plays all but ``bounds.rekwire_episodes`` episodes within ``epsilon`` of optimal.

        That holds with probability ``1 - delta``. Each stage gets ε/(4H), and the count rule that ensures it.
        """
        task = as_task(task)
        each, half = positive("epsilon", epsilon) / (4 * task.horizon), fraction("delta", delta) / 2
        agent = cls(Tabular(each, half), features, share_stages=share_stages, optimism="cap")
        agent.regressor = Tabular(each, half, m=sound_count(agent.configured(task, Ledger())))
        return agent

    def configured(self, task: Task, ledger: Ledger) -> Setup:
        """The setup for ``task``."""
        setup = self.setup(task, ledger, shares_stages(self.share_stages, task), self.optimism == "graded")
        if type(setup.regressor) is Tabular and setup.features:
            # States that share features may move differently, however deterministic the task.
            setup.weaken(deterministic=False)
        return setup

    def build(self, task: Task, ledger: Ledger) -> Learner:
        setup = self.configured(task, ledger)
        kind = type(setup.regressor)
        if kind not in (Tabular, Linear, Kernel):
            setup.graded = False  # A bonus needs a width, and the protocol gives only λ.
        ledger.settings |= {"share_stages": setup.shared, "optimism": "graded" if setup.graded else "cap"}
        if kind is Kernel:
            if self.features is None and task.features is None:
                setup.features = ledger.settings["features"] = None  # one model for each action instead
            return kernel_learner(setup)
        if kind is Tabular:
            return over_rows(TabularRekwire(setup), task.space, merge=setup.features)
        return over_rows(LinearRekwire(setup) if kind is Linear else PluginRekwire(setup), task.space)


def shares_stages(wish: bool | None, task: Task) -> bool:
    """Whether stages share their data."""
    if wish and not task.facts.stationary:
        raise ValueError(
            "share_stages=True needs a stationary task, and this one is declared not to be; leave it unset"
        )
    return task.facts.stationary if wish is None else bool(wish)
