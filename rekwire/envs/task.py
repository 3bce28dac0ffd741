"""A task: an env, and the facts declared about it."""

from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from rekwire._core.basics import Floats, finite_number, whole
from rekwire.envs.facts import Facts, gymnasium_facts
from rekwire.envs.finite import FiniteMDP
from rekwire.envs.foreign import DmEnv, make
from rekwire.envs.model import Model
from rekwire.envs.worlds import Simulator, Stepped
from rekwire.envs.wrappers import DiscreteActions
from rekwire.features import FeatureMap, as_features
from rekwire.spaces import Space

MAX_REGRET_ENTRIES = 40_000_000

ONLOOKERS = (
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.HumanRendering,
)
_HARMLESS = (wrappers.TimeLimit, *ONLOOKERS)


class Task:
    """An episodic task with discrete actions.

    Facts are declared here, or in a dictionary attribute ``facts`` of the env. They are already
    known for finite MDPs and for Gymnasium's toy-text and classic-control envs, unless a wrapper could have
    changed them.

    Args:
        env: A Gymnasium env or id, a dm_env, or the name of a built-in task.
        horizon: The steps in an episode; by default the smallest of the env's time limits.
        reward_range: Bounds on rewards, or on their means where ``reward_noise`` is given. Without them,
            ``Rekwire`` goes by the rewards that it sees.
        value_range: Bounds on V*, the optimal value of any state at any stage. A tight one speeds learning.
        reward_noise: How sub-Gaussian the noise on rewards is, such as its standard deviation. By default 0.
        deterministic: Whether transitions and mean rewards are; starts may still be random. By default not.
        stationary: ``True`` declares that observation and action alone decide what follows; ``False``, that they and
            the stage do. Undeclared, nothing is ``proved``.
        features: φ(s, a) to go with the task; by default the env's attribute ``features``.
        env_kwargs: With an id, the env's own settings, such as ``{"is_slippery": False}``.
        masks: Whether to obey action masks, which come from ``info["action_mask"]`` or the env's ``action_masks()``.
        threshold: The return that counts as solving it; by default Gymnasium's, unless a wrapper could change it.

    Attributes:
        model: The exact dynamics where they are known, and otherwise ``None``.
        simulated: Whether runs sample the model in compiled code. An env object that you pass is always stepped
            itself, unless it is a bare ``FiniteMDP``.
        cut_at: A time limit of the env that is below the horizon, if there is one.
    """

    cut_at: int | None = None

    def __init__(
        self,
        env: Any,
        *,
        horizon: int | None = None,
        reward_range: tuple[float, float] | None = None,
        value_range: tuple[float, float] | None = None,
        reward_noise: float | None = None,
        deterministic: bool | None = None,
        stationary: bool | None = None,
        features: Any = None,
        env_kwargs: dict[str, Any] | None = None,
        masks: bool = True,
        threshold: float | None = None,
    ) -> None:
        horizon = whole("horizon", horizon)
        self.env: Any = _make(env, horizon, env_kwargs or {}) if isinstance(env, str) else env
        if env_kwargs and not isinstance(env, str):
            raise ValueError("env_kwargs goes with an id; this env is already made")
        if hasattr(env, "observation_spec") and hasattr(env, "action_spec") and not isinstance(env, gym.Env | type):
            self.env = DmEnv(env)
        if not isinstance(self.env, gym.Env):
            raise TypeError(f"{env!r} is not one Gymnasium env; {_advice(env)}")
        self.space = Space(self.env.observation_space, self.env.action_space)
        core: Any = self.env.unwrapped
        layers = _layers(self.env)
        self.name: str = (
            self.env.spec.id
            if self.env.spec
            else type(getattr(env, "raw_env", env) if type(core) is DmEnv else core).__name__
        )
        changes = [layer for layer in layers if type(layer) not in _HARMLESS]
        self.masks = bool(masks)
        # A table does not say what such a method will allow.
        self.model = None if changes or (masks and hasattr(core, "action_masks")) else _model(core)
        if self.model and (self.model.states, self.model.actions) != (self.space.size, self.space.actions):
            raise ValueError(
                f"{self.name}'s table has {self.model.states} states and {self.model.actions} actions, but its spaces "
                f"have {self.space.size} and {self.space.actions}; make the env again with both alike"
            )
        limits = _time_limits(layers, core)
        declared = {"horizon": horizon, "reward_range": reward_range, "value_range": value_range}
        declared |= {"reward_noise": reward_noise, "deterministic": deterministic, "stationary": stationary}
        own = _own_facts(core, self.model or _model(core))
        if shortest := min([*limits, *filter(None, [own.get("horizon")])], default=None):
            declared["horizon"] = horizon or shortest
        facts = _surviving(own, changes, declared["horizon"])
        facts |= {name: value for name, value in declared.items() if value is not None}
        if "horizon" not in facts:
            raise ValueError(f"{self.name} does not declare its horizon; pass it, as in Task(env, horizon=100)")
        self.facts = Facts(**facts)
        bare = isinstance(core, FiniteMDP) and not layers
        self.simulated = self.model is not None and (isinstance(env, str) or bare)
        if not self.simulated and min(limits, default=self.horizon) < self.horizon:
            self.model = None  # The env cuts episodes short, so the model's values are not the task's.
            self.cut_at = min(limits)
        if features is None and not changes and isinstance(getattr(core, "features", None), FeatureMap):
            features = core.features
        self.features: FeatureMap | None = None if features is None else as_features(features)
        if threshold is None and self.env.spec and _keep_rewards(changes):
            threshold = self.env.spec.reward_threshold
        self.threshold = None if threshold is None else finite_number("threshold", threshold)

    @property
    def horizon(self) -> int:
        """The steps in an episode."""
        return self.facts.horizon

    def world(self) -> Simulator | Stepped:
        """Where its episodes happen."""
        return Simulator(self) if self.simulated else Stepped(self, self.env)

    @cached_property
    def mask_table(self) -> Any:
        """As ``[state, action]``, where a toy-text env has masks, as Taxi does. Otherwise it is empty."""
        core = self.env.unwrapped
        if not (self.masks and hasattr(core, "action_mask") and hasattr(core, "P")):
            return np.zeros((0, 0), bool)
        return np.array([core.action_mask(state) for state in range(len(core.P))], bool)

    def require_model(self, user: str) -> Model:
        """The model, or an error that names its ``user``."""
        if self.model is None:
            raise ValueError(f"{user} needs a task with a known model: a FiniteMDP, or an unwrapped toy-text env")
        return self.model

    def optimal_value(self) -> float:
        """V*, averaged over starts."""
        return FiniteMDP(self.require_model("optimal_value"), horizon=self.horizon).optimal_value()

    def policy_value(self, policy: Any) -> float:
        """The exact expected return of ``policy``, such as ``agent.act``."""
        return FiniteMDP(self.require_model("policy_value"), horizon=self.horizon).policy_value(policy)

    @cached_property
    def gaps(self) -> Floats | None:
        """V*(s) − Q*(s, a) as ``[stage, state, action]``, if the model is known and the table small enough."""
        if self.model is None or self.horizon * self.model.states * self.model.actions > MAX_REGRET_ENTRIES:
            return None
        gaps = self.model.solve(self.horizon)
        for stage in gaps:
            stage[:] = stage.T.copy().max(0)[:, None] - stage
        return gaps

    def describe(self) -> dict[str, Any]:
        """What tells this task from another, for the record of a run."""
        record: dict[str, Any] = {"name": self.name, "facts": dict(vars(self.facts))}
        if self.env.spec:
            record["env_kwargs"] = {name: value for name, value in self.env.spec.kwargs.items() if np.isscalar(value)}
        if self.model:
            record["model"] = self.model.digest
        return record if self.masks else record | {"masks": False}

    def __repr__(self) -> str:
        return f"Task({self.name!r}, {', '.join(f'{name}={value}' for name, value in vars(self.facts).items())})"


def as_task(task: Any) -> Task:
    """A task, an env or an id, as a task."""
    return task if isinstance(task, Task) else Task(task)


def make_task(task: Any) -> Task:
    """The same, or what a function makes."""
    return as_task(task() if callable(task) else task)


def _make(name: str, horizon: int | None, kwargs: dict[str, Any]) -> gym.Env:
    try:
        return make(name, max_episode_steps=horizon, **kwargs)
    except Exception as error:  # An env's constructor may raise anything for a setting that it does not take.
        settings = f" with {kwargs}" if kwargs else ""
        cause = " ".join(str(error).split())
        raise ValueError(f"cannot make the task {name!r}{settings}: {type(error).__name__}: {cause}") from error


def _advice(env: Any) -> str:
    if isinstance(env, type):
        return f"pass an instance, {env.__name__}(), not the class"
    if hasattr(env, "num_envs"):
        return "it is a vector of envs, so pass a single one, as gymnasium.make gives"
    if hasattr(env, "observation_space"):
        return "wrap an old Gym env in shimmy.GymV21CompatibilityV0(env=env)"
    return "pass an instance of gymnasium.Env, its id, or a dm_env"


def _layers(env: gym.Env) -> list[Any]:
    return [env, *_layers(env.env)] if isinstance(env, gym.Wrapper) else []


def _time_limits(layers: list[Any], core: Any) -> list[int]:
    """MiniGrid keeps its own in ``max_steps``."""
    limits = [layer._max_episode_steps for layer in layers if isinstance(layer, wrappers.TimeLimit)]
    if isinstance(core, FiniteMDP):
        limits.append(core.horizon)
    if type(core).__module__.startswith("minigrid."):
        limits.append(core.max_steps)
    return limits


def _model(core: Any) -> Model | None:
    """A subclass may step in its own way, and then the table is not the truth."""
    if isinstance(core, FiniteMDP):
        return core.model if (type(core).step, type(core).reset) == (FiniteMDP.step, FiniteMDP.reset) else None
    toy_text = type(core).__module__.startswith("gymnasium.envs.toy_text.") and hasattr(core, "P")
    if toy_text and not getattr(core, "fickle_passenger", False):
        return Model.from_table(core.P, core.initial_state_distrib)
    return None


def _own_facts(core: Any, model: Model | None) -> dict[str, Any]:
    if model:
        return model.facts() | {"stationary": True}
    return dict(getattr(core, "facts", None) or gymnasium_facts(core))


def _keep_rewards(changes: list[Any]) -> bool:
    return all(type(layer).step in (gym.ObservationWrapper.step, gym.ActionWrapper.step) for layer in changes)


def _surviving(facts: dict[str, Any], changes: list[Any], horizon: int | None) -> dict[str, Any]:
    """The facts that hold under wrappers: all, those about rewards, or the horizon alone."""
    if all(type(layer) is DiscreteActions for layer in changes):
        kept = set(facts)
    elif _keep_rewards(changes):
        kept = set(facts) - {"deterministic", "stationary"}  # It may hide the state, or keep one of its own.
    else:
        kept = {"horizon"}
    if horizon and horizon != facts.get("horizon", horizon):
        kept.discard("value_range")
    return {name: value for name, value in facts.items() if name in kept}
