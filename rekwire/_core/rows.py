"""States numbered in order of appearance, so that memory follows the states visited.

A ``Core`` is an algorithm written over those numbers, its *rows*. ``Rows`` makes a learner of it. The core stays
compiled even where states have to be looked up in Python.
"""

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np

from rekwire._core.basics import Floats, Ints
from rekwire._core.fields import Fields
from rekwire._core.learner import KNOWN, Budgets, CompiledLearner, Inspectable
from rekwire._core.masks import DIFFERENT, SAME, Masks, masked
from rekwire._core.native import inlined, jit
from rekwire.spaces import Space, State

if TYPE_CHECKING:
    from rekwire.features import FeatureMap

ENDED = 0  # the row that follows termination
VISITOR = 1  # a row for asking about a state that was never visited
FIRST_ROW = 2
KEY_BYTES = 16


class Core(Inspectable):
    """A ``Learner`` over rows, whose ``learn`` takes ``ENDED`` as the successor in place of a flag."""

    masks: Masks
    untidy: bool  # Set it to have ``tidy`` called before the next episode,
    finding: int  # and this to have ``mend`` called after the step.

    def admit(self, row: int, state: State) -> None:
        """Make room for ``row``, which now stands for ``state``."""
        raise NotImplementedError

    def reserve(self, rows: int) -> None:
        """Make room for that many rows, which ``restore`` is about to fill."""
        self.admit(rows - 1, 0)

    def tidy(self) -> Ints:
        """Drop what it no longer needs, masks included. Returns the old number of each row that is left."""
        raise NotImplementedError

    def mend(self) -> None:
        """Act on ``finding``, and clear it. Where states are vectors, it is then free to change its parts' types."""
        raise NotImplementedError

    def review(self) -> None:
        """Called before each episode where states are vectors. It is then free to change its parts' types."""

    @jit
    def begin(self, seed: int) -> None:
        pass

    @jit
    def restrict(self, row: int, mask: Any) -> bool:
        news = self.masks.show(row, mask)
        if news != SAME:
            self.remask(row)
        return news == DIFFERENT

    @jit
    def remask(self, row: int) -> None:
        """Called when the actions that ``row`` allows have changed."""

    def values(self, view: int, row: int, stages: range) -> Floats:
        raise NotImplementedError

    def allowed_values(self, view: int, row: int, stages: range) -> Floats:
        values = self.values(view, row, stages)
        if row >= len(self.masks.shown):
            return values
        allowed = self.masks.allowed(row)
        return np.where(allowed, values, np.nan) if view == KNOWN else masked(values, allowed)


class Rows(CompiledLearner):
    """A core with its numbering of states. With ``merge``, states with equal features share a row."""

    def __init__(self, core: Core, merge: FeatureMap | None) -> None:
        self.core: Any = core
        self.merge = merge
        self.count = FIRST_ROW
        self.by_key: dict[bytes, int] = {}

    def row(self, state: State) -> int:
        raise NotImplementedError

    @jit
    def begin(self, seed: int) -> None:
        if self.core.untidy:
            self.tidy()
        self.core.begin(seed)

    @jit
    def restrict(self, state: State, mask: Any) -> bool:
        return self.core.restrict(self.row(state), mask)

    @inlined
    def choose(self, stage: int, state: State) -> int:
        return self.core.choose(stage, self.row(state))

    @inlined
    def learn(self, stage: int, state: State, action: int, reward: float, successor: State, terminated: bool) -> bool:
        row = self.row(state)
        unknown = self.core.learn(stage, row, action, reward, ENDED if terminated else self.row(successor))
        if self.core.finding:
            self.core.mend()
        return unknown

    def values(self, view: int, state: State, stages: range) -> Floats:
        row = self.find(state)
        if row == VISITOR:
            self.core.admit(VISITOR, state)
        return self.core.allowed_values(view, row, stages)

    def find(self, state: State) -> int:
        """The state's row, or ``VISITOR``."""
        return self.by_key.get(self.key(state), VISITOR)

    def key(self, state: State) -> bytes:
        parts = self.merge.sparse(state) if self.merge else [state]
        content = b"".join((np.asarray(part) + 0).tobytes() for part in parts)  # Adding zero turns -0.0 into 0.0.
        return hashlib.blake2b(content, digest_size=KEY_BYTES).digest()

    def append(self, state: State) -> int:
        self.core.admit(self.count, state)
        self.count += 1
        return self.count - 1

    def tidy(self) -> None:
        numbers = {old: new for new, old in enumerate(self.core.tidy().tolist())}
        self.by_key = {key: numbers[row] for key, row in self.by_key.items() if row in numbers}
        self.count = len(numbers)

    def prepare_bounds(self, delta: float) -> tuple[str, str]:
        return self.core.prepare_bounds(delta)

    def steer(self, by_bounds: bool) -> None:
        self.core.steer(by_bounds)

    def declare(self, stationary: bool | None) -> None:
        self.core.declare(stationary)

    def expect_logged(self, steps: int) -> None:
        self.core.expect_logged(steps)

    def suspend(self) -> tuple[Any, ...]:
        return self.core.suspend()

    def resume(self, memory: tuple[Any, ...]) -> None:
        self.core.resume(memory)

    def budgets(self) -> Budgets:
        return self.core.budgets()

    def remaining(self) -> Floats | None:
        return self.core.remaining()

    def wrong(self) -> Any:
        return self.core.wrong()

    def state(self) -> dict[str, Any]:
        keys = np.frombuffer(b"".join(self.by_key), np.uint8).reshape(-1, KEY_BYTES)
        key_rows = np.fromiter(self.by_key.values(), np.int64)
        return {"rows": self.count, "keys": keys, "key_rows": key_rows} | self.core.masks.state() | self.core.state()

    def restore(self, fields: Fields) -> None:
        self.count = max(int(fields.array("rows", (), np.int64, 2**31)), FIRST_ROW)
        keys = fields.array("keys", (None, KEY_BYTES), np.uint8)
        rows = fields.array("key_rows", (len(keys),), np.int64, self.count)
        self.by_key = dict(zip(map(bytes, keys), rows.tolist(), strict=True))
        self.core.reserve(self.count)
        self.core.masks.restore(fields, self.count)
        self.core.restore(fields)


class FiniteRows(Rows):
    """For states that are indices."""

    core: Any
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

    def state(self) -> dict[str, Any]:
        states = np.flatnonzero(self.by_index)
        return {"states": states, "state_rows": self.by_index[states]} | super().state()

    def restore(self, fields: Fields) -> None:
        super().restore(fields)
        states = fields.array("states", (None,), np.int64, len(self.by_index))
        self.by_index[states] = fields.array("state_rows", states.shape, np.int64, self.count)


class OpenRows(Rows):
    """For states that are vectors."""

    latest: tuple[State, int] = None, 0  # A state is looked up as a successor, and twice more in the next step.

    def row(self, state: State) -> int:
        if state is not self.latest[0]:
            key = self.key(state)
            self.by_key[key] = self.by_key.get(key) or self.append(state)
            self.latest = state, self.by_key[key]
        return self.latest[1]

    def begin(self, seed: int) -> None:
        self.latest = None, 0
        self.core.review()
        super().begin(seed)


def over_rows(core: Core, space: Space, merge: FeatureMap | None = None) -> Rows:
    """A learner from a core."""
    return OpenRows(core, merge) if space.size is None else FiniteRows(core, merge, space.size)
