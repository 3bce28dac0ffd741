"""States numbered in order of appearance, so that memory follows the states visited.

A ``Core`` is an algorithm written over those numbers, its *rows*. ``Rows`` makes a learner of it. The core stays
compiled even where states have to be looked up in Python.
"""

import hashlib
from typing import Any

import numpy as np

from rekwire._core.basics import Floats
from rekwire._core.native import jit
from rekwire.agents.learner import Budgets, CompiledLearner, Inspectable
from rekwire.features import FeatureMap
from rekwire.spaces import Space, State

ENDED = 0  # the row that follows termination
VISITOR = 1  # a row for asking about a state that was never visited
FIRST_ROW = 2


class Core(Inspectable):
    """A ``Learner`` over rows, whose ``learn`` takes ``ENDED`` as the successor in place of a flag."""

    def admit(self, row: int, state: State) -> None:
        """Make room for ``row``, which now stands for ``state``."""
        raise NotImplementedError

    def holds(self, row: int) -> bool:
        """Whether anything stored refers to ``row``. If not, it may be reused."""
        return True

    @jit
    def begin(self, seed: int) -> None:
        pass

    def values(self, view: int, row: int, stages: range) -> Floats:
        raise NotImplementedError


class Rows(CompiledLearner):
    """A core with its numbering of states. With ``merge``, states with equal features share a row."""

    core: Any

    def __init__(self, core: Core, merge: FeatureMap | None) -> None:
        self.core, self.merge = core, merge
        self.count = FIRST_ROW
        self.by_key: dict[bytes, int] = {}

    def row(self, state: State) -> int:
        raise NotImplementedError

    @jit
    def begin(self, seed: int) -> None:
        self.core.begin(seed)

    @jit
    def choose(self, stage: int, state: State) -> int:
        return self.core.choose(stage, self.row(state))

    @jit
    def learn(self, stage: int, state: State, action: int, reward: float, successor: State, terminated: bool) -> bool:
        row = self.row(state)
        return self.core.learn(stage, row, action, reward, ENDED if terminated else self.row(successor))

    def values(self, view: int, state: State, stages: range) -> Floats:
        row = self.find(state)
        if row == VISITOR:
            self.core.admit(VISITOR, state)
        return self.core.values(view, row, stages)

    def find(self, state: State) -> int:
        """The state's row, or ``VISITOR``."""
        return self.by_key.get(self.key(state), VISITOR)

    def key(self, state: State) -> bytes:
        parts = self.merge.sparse(state) if self.merge else [np.asarray(state)]
        return hashlib.blake2b(b"".join((part + 0).tobytes() for part in parts), digest_size=16).digest()

    def append(self, state: State) -> int:
        self.core.admit(self.count, state)
        self.count += 1
        return self.count - 1

    def prepare_bounds(self, delta: float) -> tuple[str, str]:
        return self.core.prepare_bounds(delta)

    def steer(self, by_bounds: bool) -> None:
        self.core.steer(by_bounds)

    def budgets(self) -> Budgets:
        return self.core.budgets()


class FiniteRows(Rows):
    """For states that are indices."""

    by_index: Any

    def __init__(self, core: Core, merge: FeatureMap | None, states: int) -> None:
        super().__init__(core, merge)
        self.by_index = np.zeros(states, np.int32)

    @jit
    def row(self, state: int) -> int:
        if self.by_index[state] == 0:
            self.meet(state)
        return self.by_index[state]

    def meet(self, state: int) -> None:
        row = self.find(state)
        self.by_index[state] = row = self.append(state) if row == VISITOR else row
        if self.merge:
            self.by_key[self.key(state)] = row

    def find(self, state: int) -> int:
        return int(self.by_index[state]) or (super().find(state) if self.merge else VISITOR)


class OpenRows(Rows):
    """For states that are vectors. Rows that the core does not hold are reused."""

    loose: list[tuple[bytes, int]]

    def __init__(self, core: Core, merge: FeatureMap | None) -> None:
        super().__init__(core, merge)
        self.loose = []

    _latest: tuple[State, int] = (None, 0)

    def row(self, state: State) -> int:
        latest, row = self._latest
        if state is not latest:
            key = self.key(state)
            row = self.by_key.get(key) or self.meet(key, state, row)
            self._latest = state, row
        return row

    def begin(self, seed: int) -> None:
        self._latest = None, 0
        self.core.begin(seed)

    def meet(self, key: bytes, state: State, in_use: int) -> int:
        self.loose = [entry for entry in self.loose if not self.core.holds(entry[1])]
        spare = next((entry for entry in self.loose if entry[1] != in_use), None)
        if spare:
            self.core.admit(spare[1], state)
            self.loose.remove(spare)
        row = self.by_key[key] = self.by_key.pop(spare[0]) if spare else self.append(state)
        self.loose.append((key, row))
        return row


def over_rows(core: Core, space: Space, merge: FeatureMap | None = None) -> Rows:
    """A learner from a core."""
    return OpenRows(core, merge) if space.size is None else FiniteRows(core, merge, space.size)
