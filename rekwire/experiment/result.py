"""What a run gives back."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints
from rekwire._core.fields import Fields
from rekwire._core.ledger import Event, read_events

SUMMARY_BANDS = 10
EVALUATION = ("steps", "episode", "return", "deviation", "unknowns")


@dataclass(eq=False, repr=False)
class Result:
    """The episodes of one call to ``run``.

    Attributes:
        returns, lengths, episode_unknowns: One entry for each episode.
        regret: Each episode's sum of V*(s) − Q*(s, a), where the model is known.
        unknowns: λ on the actions taken, one total for each stage.
        budgets, total_budget: The theory's bounds on the agent's lifetime λ, where there are any.
        budget, stage_budget: Your own λ budget in total, and for each stage, if you set one.
        stage_remaining: ``remaining`` for each stage. Stages that share their labels share it as they have spent λ.
        guarantee, reason: ``"proved"``, ``"assumed"``, ``"calibrated"`` or ``"none"``, and why.
        wrong: For each stage, the known answers that their labels showed wrong; ``None`` unless calibrated.
        settings: The learner's settings as it came to use them; those that vary by stage are for the first.
        events: Premises refuted and limits reached, over the agent's lifetime.
        first_episode: How many episodes the agent had played before these.
        marks, unknown_history: The lifetime episode count at each logged point, and ``unknowns`` by then.
        places: For a two-dimensional task, where λ fell: rows of (x, y, count).
        cuts: Episodes that the env truncated before the horizon.
        compiled: Whether the episode loop ran compiled.
        record: The agent, task, seed and versions, to repeat the run by.
        unseeded: The generators that the run drew from and its seed did not decide, each with its first state.
        evaluation_rows, evaluate_every: ``evaluations`` as an array, and the steps between them; or ``None``.
        threshold: The return that counts as solving the task, if it has one.
        best: With ``keep_best``, a copy of the agent at its best evaluation.
    """

    returns: Floats
    regret: Floats | None
    lengths: Ints
    episode_unknowns: Ints
    unknowns: Ints
    budgets: Floats | None
    total_budget: float | None
    budget: float | None
    guarantee: str
    reason: str
    settings: dict[str, Any]
    events: list[Event]
    first_episode: int
    marks: Ints
    unknown_history: Ints
    places: Floats | None
    cuts: int
    compiled: bool
    seconds: float
    record: dict[str, Any]
    unseeded: dict[str, str] | None = None
    wrong: Ints | None = None
    stage_remaining: Floats | None = None
    stage_budget: Floats | None = None
    evaluation_rows: Floats | None = None
    evaluate_every: int | None = None
    threshold: float | None = None
    best: Any = None

    @property
    def evaluations(self) -> Any:
        """A pandas table with a row for each evaluation of ``agent.act``.

        It has the agent's lifetime ``steps``, ``episode`` and ``unknowns``, and the mean ``return`` and its episodes'
        standard ``deviation``.
        """
        import pandas as pd

        rows = np.zeros((0, len(EVALUATION))) if self.evaluation_rows is None else self.evaluation_rows
        return pd.DataFrame(rows, columns=EVALUATION).astype(dict.fromkeys(("steps", "episode", "unknowns"), int))

    def steps_to(self, threshold: float | None = None) -> float:
        """The steps at the first evaluation that reached ``threshold``, or the task's own. Infinite if none did."""
        threshold = self.threshold if threshold is None else threshold
        if self.evaluation_rows is None:
            raise ValueError("this run has no evaluations; pass evaluate_every= to run or compare")
        if threshold is None:
            raise ValueError("this task has no threshold; pass one here, or to Task")
        return float(self.evaluation_rows[self.evaluation_rows[:, 2] >= threshold, 0].min(initial=np.inf))

    def to_frame(self) -> Any:
        """A pandas table with a row for each episode. Regret is NaN where the model is not known."""
        import pandas as pd

        columns = {"episode": self.first_episode + 1 + np.arange(self.episodes), "return": self.returns}
        columns["regret"] = np.full(self.episodes, np.nan) if self.regret is None else self.regret
        columns |= {"unknowns": self.episode_unknowns, "steps": self.lengths, "total_steps": self.lengths.cumsum()}
        return pd.DataFrame(columns)

    @property
    def remaining(self) -> float | None:
        """The λ still needed for every input seen so far to become known, or ``None`` if the regressor has no width."""
        return None if self.stage_remaining is None else self.stage_remaining.sum().round()

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @property
    def final_return(self) -> float:
        """The mean return over the last tenth of the episodes."""
        return float(self.returns[-max(self.episodes // 10, 1) :].mean()) if self.episodes else float("nan")

    def state(self) -> dict[str, Any]:
        """The fields of its checkpoint."""
        return {name: value for name, value in vars(self).items() if name != "best"} | {
            "events": [dataclasses.asdict(event) for event in self.events],
            "record": plain(self.record),
        }

    @classmethod
    def restored(cls, fields: Fields, horizon: int | None) -> Result:
        """The result that ``state`` gave. A resumed run's loop writes into its arrays, so they are checked."""
        optional = [field.name for field in dataclasses.fields(cls) if field.default is None]
        state = {field.name: fields.get(field.name) for field in dataclasses.fields(cls) if field.name not in optional}
        state |= {name: fields.data.get(name) for name in optional}
        episodes, stages = fields.array("returns", (None,)).shape, fields.array("unknowns", (horizon,), int).shape
        marks = fields.array("marks", (None,), int).shape
        arrays: dict[str, Any] = dict.fromkeys(("returns", "regret"), (episodes, float)) | {
            "places": ((None, 3), float)
        }
        arrays |= dict.fromkeys(("lengths", "episode_unknowns"), (episodes, np.int32))
        arrays |= {"unknowns": (stages, int), "marks": (marks, int), "unknown_history": (marks + stages, int)}
        arrays |= {"wrong": (stages, int), "stage_remaining": (stages, float), "stage_budget": (stages, float)}
        arrays |= {"budgets": (stages, float), "evaluation_rows": ((None, len(EVALUATION)), float)}
        for name, form in arrays.items():
            if state[name] is not None or name not in ("regret", "places", "budgets", *optional):
                state[name] = fields.array(name, *form)
        kinds: dict[str, Any] = {"guarantee": str, "reason": str, "settings": dict, "record": dict, "compiled": bool}
        kinds |= dict.fromkeys(("total_budget", "budget"), int | float | None) | {"seconds": int | float}
        given = {"evaluate_every": int, "threshold": float, "unseeded": dict}
        kinds |= {name: kind for name, kind in given.items() if state[name] is not None}
        state |= {name: fields.get(name, kind) for name, kind in kinds.items()}
        state |= {name: int(fields.array(name, (), int)) for name in ("first_episode", "cuts")}
        state["events"] = read_events(fields)
        return cls(**state)

    def to_dict(self) -> dict[str, Any]:
        """The result as data that JSON can hold, less what only plots need."""
        left_out = ("marks", "unknown_history", "places", "evaluation_rows", "best")
        fields = {name: value for name, value in vars(self).items() if name not in left_out}
        rows = () if self.evaluation_rows is None else self.evaluation_rows
        fields["evaluations"] = [dict(zip(EVALUATION, row, strict=True)) for row in rows]
        return plain(fields | {"episodes": self.episodes, "steps": self.steps, "remaining": self.remaining})

    def summary(self) -> str:
        """A few lines for a person to read."""
        mode = "compiled" if self.compiled else "interpreted"
        lines = [
            f"{self.record['agent']} on {self.record['task']['name']}, seed {self.record['seed']}",
            f"{self.episodes:,} episodes, {self.steps:,} steps, {self.seconds:.1f} s, {mode} loop",
            "settings   "
            + ", ".join(f"{name}={_short(value)}" for name, value in self.settings.items() if value is not None),
        ]
        if self.episodes:
            lines.append(
                f"return     {self.final_return:,.4g} over the last tenth, {self.returns.mean():,.4g} over all"
            )
        if self.evaluation_rows is not None:
            lines.append(self._evaluation_line(self.evaluation_rows))
        if self.regret is not None:
            lines.append(f"regret     {self.regret.sum():,.5g}")
        lines += self._unknown_lines()
        lines.append(f"guarantee  {self.guarantee}: {self.reason}")
        lines += [f"{event.kind:<10} episode {event.episode}: {event.message}" for event in self.events[-10:]]
        return "\n".join(lines)

    def _evaluation_line(self, rows: Floats) -> str:
        best = rows[rows[:, 2].argmax()]
        line = f"evaluation {rows[-1, 2]:,.4g} at the last; {best[2]:,.4g} at the best, after {best[0]:,.0f} steps"
        if self.threshold is None:
            return line
        reached = f"reached after {steps:,.0f} steps" if (steps := self.steps_to()) < np.inf else "not reached"
        return f"{line}; the threshold of {self.threshold:g} {reached}"

    def _unknown_lines(self) -> list[str]:
        own = ((self.total_budget, "theory"), (self.budget, "yours"))
        limits = " and ".join(f"{limit:,.0f} ({whose})" for limit, whose in own if limit)
        late = slice(-max(self.episodes // 10, 1), None)
        rate = self.episode_unknowns[late].sum() / max(int(self.lengths[late].sum()), 1)
        parts = [f"{self.unknowns.sum():,}" + f" of a budget of {limits}" * bool(limits), f"{rate:.1%} of steps lately"]
        parts += [] if self.remaining is None else [f"{self.remaining:,.0f} remaining"]
        lines = [f"λ          {'; '.join(parts)}"]
        # A budget that the stages share is given once, above.
        shared = self.budgets is None or self.budgets.sum() > (self.total_budget or 0) * (1 + 1e-9)
        budgets = self.stage_budget if self.stage_budget is not None or shared else self.budgets
        for band in stage_bands(len(self.unknowns), SUMMARY_BANDS):
            name = f"stage {band.start}" if len(band) == 1 else f"stages {band.start}-{band[-1]}"
            budget = "" if budgets is None else f" of {budgets[band].sum():,.0f}"
            lines.append(f"  {name:<16}{self.unknowns[band].sum():>12,}{budget}")
        if self.wrong is not None:
            share = self.wrong.sum() / max(self.steps, 1)
            lines.append(f"wrong      {self.wrong.sum():,} known answers, {share:.2%} of steps")
        return lines

    def __repr__(self) -> str:
        shown = f"episodes={self.episodes}, final_return={self.final_return:.4g}, unknowns={self.unknowns.sum()}"
        return f"Result({shown}, guarantee={self.guarantee!r})"


def stage_bands(horizon: int, most: int) -> list[range]:
    """The stages, in at most ``most`` runs of equal length."""
    width = -(-horizon // most)
    return [range(first, min(first + width, horizon)) for first in range(0, horizon, width)]


def plain(value: Any) -> Any:
    """Nested data as strict JSON holds it: infinities become text."""
    if isinstance(value, np.ndarray) and np.isfinite(value).all():
        return value.tolist()
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(entry) for entry in value]
    value = value.item() if isinstance(value, np.generic) else value
    fits = value is None or isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value))
    return value if fits else str(value)


def _short(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return f"[{', '.join(map(_short, value))}]"
    return f"{value:.3g}" if isinstance(value, float) else str(value)
