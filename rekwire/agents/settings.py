"""The two forms of REKWIRE as users meet them: their settings, and the problem that those pose on a task."""

from typing import Any, Self

from rekwire._core.basics import fraction, positive
from rekwire._core.learner import Learner
from rekwire._core.ledger import Ledger
from rekwire._core.rows import over_rows
from rekwire.agents import optimism as rules
from rekwire.agents.agent import Agent, Binding
from rekwire.agents.classic import KnownOnly
from rekwire.agents.recovery import Recovering
from rekwire.envs.task import as_task
from rekwire.features import as_features
from rekwire.regressors import Kernel, Linear, Tabular
from rekwire.regressors.automatic import MAX_ENTRIES, Automatic
from rekwire.regressors.problem import Problem
from rekwire.regressors.protocol import DEFAULT_DELTA, require_regressor
from rekwire.regressors.tabular.fit import sound_count
from rekwire.spaces import Space


class RegressorAgent(Agent):
    """An agent that runs one regressor for each stage."""

    def __init__(self, regressor: Any, features: Any, audit: bool) -> None:
        if regressor is not None:
            require_regressor(regressor)
        if features is not None:
            as_features(features)
        self.regressor, self.features, self.audit = regressor, features, audit

    def pose(self, task: Binding, ledger: Ledger, **form: Any) -> tuple[Any, Problem, bool]:
        """The regressor, its problem, and whether to audit it."""
        features, regressor = task.features if self.features is None else as_features(self.features), self.regressor
        if regressor is None:
            regressor = Linear() if features else self.default(task.space)
        ledger.settings |= {"regressor": type(regressor).__name__, "features": None}
        epsilon, delta = getattr(regressor, "epsilon", None), getattr(regressor, "delta", None) or DEFAULT_DELTA
        accuracy = positive("the regressor's epsilon", epsilon or None), fraction("the regressor's delta", delta)
        features = features and features.bind(task.space)
        problem = Problem(
            task.name, task.facts, task.space, features, ledger, *accuracy, self.features is not None, **form
        )
        return regressor, problem, bool(self.audit and getattr(regressor, "audit", True))

    def default(self, space: Space) -> Any:
        """The regressor for these observations, without features."""
        return Tabular() if space.discrete else Kernel()


class Rekwire(RegressorAgent):
    """Explore where a KWIK regressor says λ, keep the transitions, and label them again as later stages learn.

    Args:
        regressor: ``Linear``, ``Kernel``, ``Tabular``, or any object with ``predict`` and ``update``. It is left
            untrained, and its unset settings are filled from the task's facts. By default ``Linear`` if there are
            features, else ``Tabular`` where states recur, and a forest or ``Kernel`` where they do not.
        features: φ(s, a): a function, a feature map, a scikit-learn transformer or a torch module. By default
            the task's own; without any, ``OneHot`` for a finite task and ``Observation`` for others.
        share_stages: Whether each transition serves every stage. By default, unless the task is declared not to be
            stationary.
        optimism: What a λ is worth. ``"cap"`` is the most that could be earned, as in strict KWIK. ``"graded"`` is
            the estimate plus ``Bonus()``; pass a ``Bonus`` for other coefficients, or a function of an ``Unknown``
            for a rule of your own. By default graded, if the regressor has ``estimate``.
        gamma: A discount. Values are then the same at every stage, and a time limit is no ending, so it suits tasks
            that go on. By default it maximizes the sum of an episode's rewards.
        audit: Whether to test the premises as it goes, and recover if the data refute one.

    >>> import rekwire as rk
    >>> agent, task = rk.Rekwire(), rk.envs.Fork()
    >>> rk.run(agent, task, episodes=500, seed=0).guarantee
    'proved'
    >>> task.policy_value(agent.act)
    0.2
    """

    needs_reward_range = False

    def __init__(
        self,
        regressor: Any = None,
        features: Any = None,
        *,
        share_stages: bool | None = None,
        optimism: Any = None,
        gamma: float | None = None,
        audit: bool = True,
    ) -> None:
        super().__init__(regressor, features, audit)
        self.share_stages, self.optimism = share_stages, rules.checked(optimism)
        self.gamma = fraction("gamma", gamma)
        if gamma and share_stages is False:
            raise ValueError("with gamma all stages have the same values, so they share their data; drop share_stages")

    @classmethod
    def from_accuracy(
        cls, task: Any, epsilon: float, delta: float = 0.05, features: Any = None, share_stages: bool | None = None
    ) -> Self:
        """Strict tabular REKWIRE that plays all but ``bounds.rekwire_episodes`` episodes within ``epsilon`` of optimal.

        That holds with probability ``1 - delta``. Each stage gets ε/(4H), and the count rule that ensures it.
        """
        task = task if isinstance(task, Binding) else Binding.of(as_task(task))
        task.facts.require_reward_range(task.name, "from_accuracy")
        each, half = positive("epsilon", epsilon) / (4 * task.facts.horizon), fraction("delta", delta) / 2
        agent = cls(Tabular(each, half), features, share_stages=share_stages, optimism="cap")
        agent.regressor = Tabular(each, half, m=sound_count(agent.pose(task, Ledger(), shared=agent.shares(task))[1]))
        return agent

    def default(self, space: Space) -> Any:
        # Version 0.1's tables kept no observations.
        watches = space.size is None and len(space.low) <= MAX_ENTRIES and not space.from_0_1
        return Automatic() if watches else super().default(space)

    def shares(self, task: Binding) -> bool:
        """Whether stages share their data."""
        if (self.share_stages or self.gamma) and task.facts.stationary is False:
            setting = "gamma" if self.gamma else "share_stages=True"
            raise ValueError(f"{setting} needs a stationary task, and {task.name} is not; leave it unset")
        return task.facts.stationary is not False if self.share_stages is None else bool(self.share_stages)

    def build(self, task: Binding, ledger: Ledger) -> Learner:
        form = {"shared": self.shares(task), "strict": self.optimism == "cap", "gamma": self.gamma}
        regressor, problem, audit = self.pose(task, ledger, **form)
        core = Recovering(regressor, self.optimism, problem, audit)
        return over_rows(core, task.space, core.fit.merge)


class ClassicRekwire(RegressorAgent):
    """Train a stage on r + q only where its action was λ and the next stage's action is known. Drop the rest.

    The λ taken at a stage are at most the budgets of that stage and all later ones (Theorem 1). The rule is right
    for deterministic transitions. On random ones it is biased, since likely successors become known first, and
    more data do not help: ``Rekwire`` has no such bias. The arguments are as for ``Rekwire``.
    """

    def __init__(self, regressor: Any = None, features: Any = None, *, audit: bool = True) -> None:
        super().__init__(regressor, features, audit)

    def build(self, task: Binding, ledger: Ledger) -> Learner:
        core = KnownOnly(*self.pose(task, ledger, shared=False, strict=True, relabelled=False))
        return over_rows(core, task.space, core.fit.merge)
