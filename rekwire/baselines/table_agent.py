"""What the tabular baselines share: the table's shape, and where its values start."""

from typing import Any

import numpy as np

from rekwire._core.basics import Floats, as_array, fraction
from rekwire._core.learner import Learner
from rekwire._core.masks import Masks
from rekwire._core.rows import Core, over_rows
from rekwire.agents.agent import Agent, Binding
from rekwire.bounds import max_value
from rekwire.features import FeatureMap, as_features
from rekwire.regressors.tabular.fit import bound_states
from rekwire.spaces import State


class Start:
    """A table's shape, and the optimistic values U that it starts from.

    Attributes:
        states: A bound on its rows. Only those of the states met take memory.
        masks: Those that the task shows.
        caps: The default U for each stage. A discounted table has one stage.
        floor: The least that a state can be worth.
    """

    def __init__(self, agent: TableAgent, task: Binding) -> None:
        space, (low, high) = task.space, task.facts.reward_range
        self.features: FeatureMap | None = None if agent.features is None else as_features(agent.features).bind(space)
        self.actions, self.unit = space.actions, task.facts.reward_size() or 1.0
        if not (space.discrete or (self.features and self.features.cells)):
            raise ValueError(
                f"{type(agent).__name__} keeps a table, and {task.name}'s observations are continuous; "
                "pass features=rekwire.features.Grid(...), or use Rekwire()"
            )
        self.states, self.masks = bound_states(space, self.features), Masks(space.actions)
        if agent.gamma is None:
            self.caps, self.floor = task.facts.caps()[:-1], float(task.facts.action_floors().min())
        else:
            self.caps, self.floor = np.array([max_value(agent.gamma, high)]), -max_value(agent.gamma, -low)
        self.upper = None if agent.upper is None else _checked_upper(agent.upper, task, self.features)

    def values(self, state: State) -> Floats:
        """U for a state, as ``[stage, action]``."""
        if self.upper is None:
            return self.caps[:, None].repeat(self.actions, axis=1)
        return np.broadcast_to(self.upper[state] if self.upper.ndim else self.upper, (len(self.caps), self.actions))

    @property
    def span(self) -> float:
        """How far a value can fall, counting the 0 of an ending."""
        return float(max(self.caps.max(), 0.0 if self.upper is None else self.upper.max(), 0.0) - min(self.floor, 0.0))


class TableAgent(Agent):
    """An agent with a table over states, or over the cells of ``features`` such as a ``Grid``."""

    def __init__(self, gamma: float | None, upper: Any, features: Any) -> None:
        self.gamma: float | None = fraction("gamma", gamma)
        self.upper, self.features = upper, features
        if features is not None:
            as_features(features)

    def derived(self, task: Binding, reason: str) -> tuple[str, str]:
        """The guarantee for settings that come from the discounted theory."""
        if task.facts.stationary is False:
            return "none", "a discounted learner's theory needs a stationary task"
        if self.features is None and self.upper is None:
            return "proved", reason
        return "assumed", f"{reason}, if upper is admissible and states with the same features behave alike"

    def over(self, core: Core, start: Start, task: Binding) -> Learner:
        return over_rows(core, task.space, merge=start.features)


def _checked_upper(upper: Any, task: Binding, features: FeatureMap | None) -> Floats:
    table, shape = np.array(as_array(upper)), (task.space.size, task.space.actions)
    if not np.isfinite(table).all() or (table.ndim and (features or table.shape != shape)):
        raise ValueError(f"upper must be a finite number or, without features, an array of shape {shape}")
    return table
