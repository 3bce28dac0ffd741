"""Observations as learners see them.

A learner works on *states*: an index where the observation space is finite and small enough to number, and
otherwise a flat float64 vector. ``Space`` converts both ways.
"""

import math
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces

from rekwire._core.basics import Floats, Saved, as_array, finite_vector

MAX_NUMBERED_STATES = 10_000_000
LARGEST_ENTRY = 1e100  # Learners sum products of entries, which must stay finite.
State = Annotated[Any, int]  # an int or a vector, as the space decides; in compiled code, always an int


class Space(Saved):
    """A Gymnasium observation space, and the discrete actions that go with it.

    Attributes:
        low, high: The bounds of each coordinate. Bounds that only stand for "any float" are infinite.
        discrete: Whether every coordinate is a whole number.
        log_size: The logarithm of the number of observations, infinite unless they are discrete.
        size: That number if states are indices, and otherwise ``None``.
        actions, first_action: Learners number actions from 0; the env's own start at ``first_action``.
        from_0_1: Whether an agent of version 0.1 stored data on it, which features and tables must go on matching.
    """

    from_0_1 = False

    def __init__(self, observations: spaces.Space, actions: spaces.Space) -> None:
        if not isinstance(actions, spaces.Discrete):
            raise ValueError(
                f"the actions are {actions}, and rekwire needs Discrete ones; "
                "wrap the env in rekwire.envs.DiscreteActions(env, bins=...)"
            )
        self.actions, self.first_action = int(actions.n), int(actions.start)
        bounds: list[tuple[Any, Any, bool]] = []
        self.layout = _describe(observations, bounds)
        low, high = (np.concatenate([np.ravel(part[side]) for part in bounds]).astype(float) for side in (0, 1))
        self.low, self.high = np.where(low < -1e30, -np.inf, low), np.where(high > 1e30, np.inf, high)
        self.discrete = all(part[2] for part in bounds)
        self.log_size = float(np.log(self.high - self.low + 1).sum()) if self.discrete else math.inf
        self.size, self.counts = None, []
        if self.log_size <= math.log(MAX_NUMBERED_STATES + 0.5):
            self.counts = [int(count) for count in self.high - self.low + 1]
            self.size = math.prod(self.counts)
        self.first = int(self.low[0]) if self.layout[0] == "number" else None

    def state(self, observation: Any) -> State:
        """The state of an observation, checked and sharing no memory with it."""
        if self.first is not None and self.size and isinstance(observation, int | np.integer):
            index = int(observation) - self.first
            if 0 <= index < self.size:
                return index
        vector = self._flat(observation)
        if self.size is None:
            return vector
        index = 0
        for value, low, count in zip(vector.tolist(), self.low.tolist(), self.counts, strict=True):
            if value % 1 or not 0 <= value - low < count:
                raise ValueError(f"observation {observation!r} is outside the env's observation_space")
            index = index * count + int(value - low)
        return index

    def vector(self, state: State) -> Floats:
        """A state's coordinates."""
        if self.size is None:
            return state
        coordinates = self.low.copy()
        for axis in reversed(range(len(self.counts))):
            state, offset = divmod(state, self.counts[axis])
            coordinates[axis] += offset
        return coordinates

    def observation(self, state: State) -> Any:
        """A state as the env would give it, though with floats as float64."""
        if self.first is not None and self.size:
            return self.first + state
        return _rebuild(self.layout, iter(self.vector(state).tolist()))

    def matches(self, other: Space) -> bool:
        """Whether what was learned on one space applies to the other."""
        same_numbers = (self.actions, self.first_action, self.counts) == (
            other.actions,
            other.first_action,
            other.counts,
        )
        return same_numbers and self.layout == other.layout

    def _flat(self, observation: Any) -> Floats:
        try:
            flat = _flatten(self.layout, observation)
        except (KeyError, IndexError, OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"observation {observation!r} does not fit the env's observation_space") from error
        return moderate("the observation", finite_vector("the observation", flat, len(self.low)))


def moderate(name: str, values: Floats) -> Floats:
    """``values``, if every one is a number within ``LARGEST_ENTRY`` of 0."""
    # This runs at every step, and one dot product, which settles nearly every case, is the cheapest test.
    if not np.vdot(values, values) < LARGEST_ENTRY**2 and len(wrong := values[~(abs(values) <= LARGEST_ENTRY)]):
        raise ValueError(
            f"{name} has the entry {wrong[0]}, but sums of squares must stay finite; "
            f"rescale or clip it to a number of at most {LARGEST_ENTRY} in size"
        )
    return values


def _describe(space: spaces.Space, bounds: list[tuple[Any, Any, bool]]) -> list[Any]:
    """The space's nesting as plain data. Appends each leaf's bounds, and whether it is discrete."""
    if isinstance(space, spaces.Tuple):
        return ["tuple", [_describe(part, bounds) for part in space.spaces]]
    if isinstance(space, spaces.Dict):
        return ["dict", {key: _describe(part, bounds) for key, part in space.spaces.items()}]
    if isinstance(space, spaces.Discrete):
        bounds.append((space.start, space.start + space.n - 1, True))
        return ["number", None]
    if isinstance(space, spaces.MultiDiscrete):
        bounds.append((space.start, space.start + space.nvec - 1, True))
    elif isinstance(space, spaces.MultiBinary):
        bounds.append((np.zeros(space.shape), np.ones(space.shape), True))
    elif isinstance(space, spaces.Box):
        bounds.append((space.low, space.high, not np.issubdtype(space.dtype, np.floating)))
    elif type(space).__module__.startswith("minigrid."):
        raise ValueError("MiniGrid's mission is text; wrap the env in minigrid.wrappers.ImgObsWrapper, or pass its id")
    else:
        raise ValueError(
            f"observations in {space} are not numbers; drop or convert them with "
            "gymnasium.wrappers.FilterObservation or TransformObservation"
        )
    return ["integers" if bounds[-1][2] else "floats", list(space.shape)]


def _flatten(layout: list[Any], observation: Any) -> Floats:
    kind, parts = layout
    if kind == "tuple":
        return np.concatenate([_flatten(*pair) for pair in zip(parts, observation, strict=True)])
    if kind == "dict":
        return np.concatenate([_flatten(part, observation[key]) for key, part in parts.items()])
    return as_array(observation).ravel()


def _rebuild(layout: list[Any], values: Iterator[float]) -> Any:
    kind, parts = layout
    if kind == "tuple":
        return tuple(_rebuild(part, values) for part in parts)
    if kind == "dict":
        return {key: _rebuild(part, values) for key, part in parts.items()}
    if kind == "number":
        return int(next(values))
    return np.fromiter(values, np.int64 if kind == "integers" else float, math.prod(parts)).reshape(parts)
