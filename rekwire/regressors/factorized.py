"""The solvers of a regressor with the batch hook: one for each layer, made again as the data grow."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, grown
from rekwire._core.fields import Fields, Views, views
from rekwire._core.native import jit
from rekwire._core.rows import ENDED, FIRST_ROW
from rekwire._core.store import Transitions
from rekwire._core.threads import one_thread
from rekwire.regressors.batch import Data, Moves
from rekwire.regressors.fit import PLUG_IN_PREMISE, UNSOUND, Fit
from rekwire.regressors.problem import Problem

GROWTH = 1.12  # A solver that can ``add`` is made again when the data have grown by this factor,
NEW_GROUND = 300  # or after this many inputs with less than one label's evidence.
WORK_PER_STEP = 200_000  # multiplications that backward passes may spend
STAGE_WORK = 30_000  # what Python itself costs at each stage, in the same unit
VARIANTS = 5


class StoredData(Data):
    """One layer of a store."""

    def __init__(self, store: Transitions, layer: int, fit: Factorized) -> None:
        self.store, self.pairs, self.points = store, store.pairs_in(layer), fit.points
        design, actions = fit.design, store.action[self.pairs]
        self.group_count = store.actions if design.per_action else 1
        self.groups, self.slots = (actions, 0 * actions) if design.per_action else (0 * actions, actions)
        self.counts, self.problem, self.per_action = store.count[self.pairs], fit.problem, design.per_action
        self.memory = {
            name.partition(":")[2]: value for name, value in fit.used.items() if name.startswith(f"{layer}:")
        }
        self.variant, self.unknown_share = fit.variant / VARIANTS, fit.unknown_share

    @cached_property
    def inputs(self) -> Any:
        return self.points(self.store.row[self.pairs], self.slots)

    @cached_property
    def transitions(self) -> Moves | None:
        from scipy.sparse import csr_array

        if not self.per_action:
            return None
        store, used = self.store, slice(1, self.store.outcomes + 1)
        outcomes = 1 + np.flatnonzero(np.isin(store.owner[used], self.pairs) & (store.successor[used] != ENDED))
        owners, size = store.owner[outcomes], len(self.pairs)
        rows, numbers = np.unique(np.append(store.row[self.pairs], store.successor[outcomes]), return_inverse=True)
        shares = (store.weight[outcomes] / store.count[owners]).astype(np.float32)
        matrix = csr_array((shares, (np.searchsorted(self.pairs, owners), numbers[size:])), (size, len(rows)))
        return Moves(self.points(rows), numbers[:size], store.reward[self.pairs] / self.counts, matrix)


class Factorized(Fit):
    """The solvers, as of a point in the log. A subclass asks them for each stage's weights and answers."""

    fitted_at: int  # how much of the log there was when they were made
    new_ground: int  # the inputs since then that had less than one label's evidence
    unknown_share: float

    online = False

    def __init__(self, regressor: Any, problem: Problem, variant: int = 0) -> None:
        super().__init__(problem)
        self.regressor, self.variant, self.design, self.store.keeps_log = regressor, variant, problem.inputs(), True
        self.points = partial(self.design.points, sparse=getattr(regressor, "takes_sparse", False))
        self.premise, name = getattr(regressor, "premise", ""), type(regressor).__name__
        marked = hasattr(regressor, "heuristic") or getattr(regressor, "guarantee", None) in UNSOUND
        # The hook only makes a plug-in faster, so on a finite task it keeps its own λ, as it would without it.
        self.answers_itself = not (self.premise or marked) and problem.space.size is not None
        if self.answers_itself:
            self.premise = PLUG_IN_PREMISE.format(name)
        elif not self.premise:
            self.heuristic = getattr(regressor, "heuristic", f"{name}'s width is a heuristic")
        self.frugal = problem.strict or getattr(regressor, "frugal", False)
        self.stale_after, self.caution = 0.25 if problem.space.size else 6.0, getattr(regressor, "caution", Fit.caution)
        self.solvers: list[Any] = [None] * problem.layers
        self.stages, self.unknown_share = problem.facts.horizon, 1.0
        self.used = dict[str, Any]()  # the memory behind these solvers
        self.latest: Any = None, None  # a row and its points

    @property
    def limit(self) -> float:
        return min(super().limit, getattr(self.regressor, "max_inputs", math.inf) * self.store.layers)

    @property
    def variants(self) -> int:  # type: ignore[override]
        return VARIANTS if self.anchored else 1

    @property
    def finding(self) -> str:  # type: ignore[override]
        return next(filter(None, (getattr(solver, "finding", "") for solver in self.solvers)), "")

    def admit(self, row: int) -> None:
        self.latest = self.latest if self.latest[0] != row else (None, None)

    def point(self, row: int) -> Any:
        """The row's points. Those of the latest row are kept, so that a solver can tell them by identity."""
        if self.latest[0] != row:
            self.latest = row, self.points([row])
        return self.latest[1]

    @jit
    def add(self, stage: int, row: int, action: int, reward: float, successor: int, values: Floats) -> None:
        self.new_ground += self.store.novelty[self.store.pair(stage, row, action)] > 0.5
        self.count(stage, row, action)

    def count(self, stage: int, row: int, action: int) -> None:
        """Have the solver count a new input's evidence, if it can."""
        if hasattr(solver := self.solvers[stage % len(self.solvers)], "add"):
            slot, group = (0, action) if self.design.per_action else (action, 0)
            solver.add(self.point(row) if self.design.per_action else self.points([row], [slot]), group)

    def prepare(self) -> bool:
        logged, since = self.store.logged, self.store.logged - self.fitted_at
        adds = all(hasattr(solver, "add") for solver in self.solvers) and not self.problem.space.size
        if not since or (
            adds and logged < GROWTH * self.fitted_at and self.new_ground <= NEW_GROUND * len(self.solvers)
        ):
            return False
        self.unknown_share, self.used = self.new_ground / since, dict(self.memory)
        self.fitted_at, self.new_ground = logged, 0
        self.factorize(self.store)
        return True

    def factorize(self, store: Transitions) -> None:
        """Make the solvers for the transitions in ``store``."""
        self.data = [StoredData(store, layer, self) for layer in range(store.layers)]
        with one_thread():
            self.solvers = [self.regressor.batch(data) if len(data.pairs) else None for data in self.data]
        self.anchored = any(hasattr(solver, "anchors") for solver in self.solvers)

    def columns(self) -> int:
        if not self.anchored:
            return self.store.rows
        return FIRST_ROW + max(solver.anchors.shape[0] for solver in self.solvers if solver)

    def anchors(self, layer: int) -> Any:
        return getattr(self.solvers[layer % len(self.solvers)], "anchors", np.zeros((0, 0)))

    def adapt(self, values: Floats, expected: Floats) -> None:
        for layer, solver in enumerate(self.solvers):
            if hasattr(solver, "adapt"):
                stages = slice(1, -1) if len(self.solvers) == 1 and len(values) > 2 else slice(layer + 1, layer + 2)
                anchors = slice(FIRST_ROW, FIRST_ROW + solver.anchors.shape[0] if self.anchored else None)
                with one_thread():
                    memory = solver.adapt(values[stages, anchors], expected[stages, anchors])
                self.memory |= {f"{layer}:{name}": np.asarray(value, float) for name, value in memory.items()}

    def cost(self, states: float) -> float:
        width = self.columns() if self.anchored else self.design.values.shape[2]
        labelled = 0 if self.anchored else self.store.pairs * self.stages / len(self.solvers)
        products = (states * self.store.actions + labelled) * (width + 40) / (1 + 3 * self.anchored)
        calls = self.stages * max(getattr(solver, "stage_work", STAGE_WORK) for solver in self.solvers)
        return (products + calls) / getattr(self.regressor, "work_per_step", WORK_PER_STEP)

    def fork(self, problem: Problem, variant: int = 0) -> Fit:
        fork = type(self)(self.regressor, problem, variant)
        fork.memory = self.memory
        return fork

    def progress(self) -> Views:
        return views(self, "fitted_at", "new_ground", "unknown_share")

    def memories(self) -> dict[str, Any]:
        return {"memory": self.memory, "used_memory": self.used}

    def resume(self, fields: Fields, values: Floats) -> None:
        fields.array("fitted_at", (), np.int64, self.store.logged + 1)
        super().resume(fields, values)
        self.memory, self.used = (
            {name: each.array(name, np.shape(value)) for name, value in each.data.items()}
            for each in map(fields.group, ("memory", "used_memory"))
        )
        store, earlier = self.store, Transitions(self.store.layers, self.store.actions, self.store.rows)
        earlier.replay(store, np.arange(1, self.fitted_at + 1), np.arange(store.rows))
        self.factorize(earlier)
        values = grown(values, self.columns(), axis=1)
        for stage in range(self.stages):
            self.relabel(stage, values)
        for pair in store.owner[store.log_outcome[self.fitted_at + 1 : store.logged + 1]]:
            self.count(store.layer[pair], store.row[pair], store.action[pair])
