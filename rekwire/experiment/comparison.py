"""The results of ``compare``, and their statistics."""

import csv
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rekwire._core.ledger import GUARANTEES
from rekwire.experiment.folder import naming
from rekwire.experiment.result import Result, plain

EVALUATED = ("evaluation", "steps_to_threshold")  # the metrics that come from evaluations


class Statistic(NamedTuple):
    """A metric over seeds: its interquartile mean, a 95% bootstrap interval for that or NaN, and the worst seed."""

    iqm: float
    low: float
    high: float
    worst: float
    worst_seed: int


def interquartile_mean(values: Any, axis: int = 0) -> Any:
    """The mean of the middle half, as Agarwal et al. (2021) advise for few runs."""
    from scipy.stats import trim_mean

    return trim_mean(values, 0.25, axis=axis)


def bootstrap_interval(runs: list[Result], values: Any, resamples: int = 2000) -> tuple[Any, Any]:
    """A 95% percentile interval for the interquartile mean of ``values``, which has a row for each run.

    It is NaN for one run, and for copies.
    """
    from scipy.stats import bootstrap

    values = np.asarray(values, dtype=float)
    if len(runs) < 2 or copies(runs):
        return values[0] * np.nan, values[0] * np.nan
    # ``random_state`` is the name that every supported SciPy knows.
    options = {"n_resamples": resamples, "method": "percentile", "random_state": np.random.default_rng(0)}
    # A threshold that was never reached is infinite, and percentiles interpolate.
    interval = bootstrap((np.minimum(values, 1e100),), interquartile_mean, **options).confidence_interval
    low, high = np.where(np.array(interval) > 1e90, np.inf, interval)
    return low, high


def copies(runs: list[Result]) -> str:
    """Why these runs are not independent samples, or nothing if they may be."""
    streams = Counter(stream for run in runs for stream in (run.unseeded or {}).items())
    if shared := [name for (name, _), count in streams.items() if count > 1]:
        return f"its seeds are copies: they drew the same numbers from {shared[0]}, which reset(seed) does not seed"
    series = ("returns", "lengths", "episode_unknowns", "regret")
    if runs[1:] and all(np.array_equal(getattr(run, name), getattr(runs[0], name)) for run in runs for name in series):
        return "its seeds are copies: all gave the same returns and λ, as a deterministic task and agent would"
    return ""


@dataclass(repr=False)
class Comparison:
    """``results[name]`` has one result for each seed. Printing it gives a table."""

    results: dict[str, list[Result]]

    @staticmethod
    def metrics(result: Result) -> dict[str, float]:
        """A run's mean return over its last tenth, and its λ. Where it has them: its total regret, its last
        evaluation, and its steps to the task's threshold.
        """
        regret = {} if result.regret is None else {"regret": float(result.regret.sum())}
        metrics = {"return": result.final_return, **regret, "unknowns": float(result.unknowns.sum())}
        if result.evaluation_rows is not None:
            metrics["evaluation"] = float(result.evaluation_rows[-1, 2])
            metrics |= {} if result.threshold is None else {"steps_to_threshold": result.steps_to()}
        return metrics

    @property
    def evaluations(self) -> Any:
        """Every run's evaluations in one pandas table, with its ``agent`` and ``seed``."""
        return self._stacked(lambda run: run.evaluations)

    def to_frame(self) -> Any:
        """A pandas table with a row for each episode of each run, with its ``agent`` and ``seed``."""
        return self._stacked(Result.to_frame)

    def _stacked(self, frame: Callable[[Result], Any]) -> Any:
        runs = {(name, run.record["seed"]): frame(run) for name, runs in self.results.items() for run in runs}
        return _stack(runs, ["agent", "seed"])

    def statistics(self) -> dict[str, dict[str, Statistic]]:
        """Each agent's statistic for each metric."""
        table: dict[str, dict[str, Statistic]] = {}
        for name, runs in self.results.items():
            table[name], rows = {}, [self.metrics(run) for run in runs]
            for metric in (each for each in (rows[0] if rows else ()) if all(each in row for row in rows)):
                values = np.array([row[metric] for row in rows])
                worst = values.argmin() if metric in ("return", "evaluation") else values.argmax()
                numbers = (interquartile_mean(values), *bootstrap_interval(runs, values), values[worst])
                table[name][metric] = Statistic._make([*map(float, numbers), runs[worst].record["seed"]])
        return table

    def notes(self) -> list[str]:
        """What a reader of the table must know: missing intervals, seeds that do not repeat, unequal optimism."""
        notes, optimism = [], {}
        for name, runs in self.results.items():
            if reason := copies(runs):
                notes.append(f"{name} has no interval, as {reason}")
            if drawn := sorted({generator for run in runs for generator in run.unseeded or ()}):
                notes.append(f"{name} drew from {' and '.join(drawn)}, so a seed does not repeat its run")
            if used := sorted({run.settings["optimism"] for run in runs if run.settings.get("optimism")}):
                optimism[name] = " or ".join(used)
        if len(set(optimism.values())) > 1:
            each = "; ".join(f"{name}: {used}" for name, used in optimism.items())
            notes.append(f"the agents differ in optimism too ({each})")
        return notes

    def to_dict(self) -> dict[str, Any]:
        """The statistics and every result, as data that JSON can hold."""
        statistics = {
            name: {metric: each._asdict() for metric, each in row.items()} for name, row in self.statistics().items()
        }
        results = {name: [run.to_dict() for run in runs] for name, runs in self.results.items()}
        return {"statistics": plain(statistics), "notes": self.notes(), "results": results}

    def to_csv(self, path: str | os.PathLike[str], *, per_episode: bool = False) -> None:
        """Write one row for each run, or for each episode. A name that starts like a formula gets a leading ``'``."""
        _write_csv(path, {"": self}, per_episode)

    def __repr__(self) -> str:
        rows = [["agent", "metric", "IQM", "95% interval", "worst (seed)", "guarantee"]]
        for name, statistics in self.statistics().items():
            weakest = min((run.guarantee for run in self.results[name]), key=GUARANTEES.index, default="")
            for line, (metric, (iqm, low, high, worst, seed)) in enumerate(statistics.items()):
                interval = f"{low:,.5g} to {high:,.5g}" if low == low else "-"
                rows.append(
                    [
                        name * (line == 0),
                        metric,
                        f"{iqm:,.5g}",
                        interval,
                        f"{worst:,.5g} ({seed})",
                        weakest * (line == 0),
                    ]
                )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
        return "\n".join(lines + self.notes())


class Comparisons(dict[str, Comparison]):
    """A ``Comparison`` for each task, by name. Its tables are theirs, with one more column: ``task``."""

    @property
    def results(self) -> dict[str, dict[str, list[Result]]]:
        return {task: each.results for task, each in self.items()}

    @property
    def evaluations(self) -> Any:
        return _stack({task: each.evaluations for task, each in self.items()}, ["task"])

    def to_frame(self) -> Any:
        return _stack({task: each.to_frame() for task, each in self.items()}, ["task"])

    def statistics(self) -> dict[str, dict[str, dict[str, Statistic]]]:
        return {task: each.statistics() for task, each in self.items()}

    def to_dict(self) -> dict[str, Any]:
        return {task: each.to_dict() for task, each in self.items()}

    def to_csv(self, path: str | os.PathLike[str], *, per_episode: bool = False) -> None:
        _write_csv(path, self, per_episode)

    def __repr__(self) -> str:
        return "\n\n".join(f"{task}\n{each!r}" for task, each in self.items())


def _stack(frames: dict[Any, Any], keys: list[str]) -> Any:
    import pandas as pd

    return pd.concat(frames, names=keys).reset_index(keys).reset_index(drop=True) if frames else pd.DataFrame()


def _write_csv(path: str | os.PathLike[str], tables: dict[str, Comparison], per_episode: bool) -> None:
    runs = [
        ([_as_text(task)] * bool(task) + [_as_text(name), run.record["seed"]], run)
        for task, table in tables.items()
        for name, own in table.results.items()
        for run in own
    ]
    columns = ["episode" + "s" * (not per_episode), "return", "regret", "unknowns", "steps"]
    evaluated = [name for name in EVALUATED if any(name in Comparison.metrics(run) for _, run in runs)]
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    with naming(path), path.open("w", newline="", encoding="utf-8") as file:
        writer, keys = csv.writer(file), ["task"] * ("" not in tables) + ["agent", "seed"]
        writer.writerow(keys + columns + ["guarantee", *evaluated] * (not per_episode))
        for names, run in runs:
            writer.writerows([*names, *row] for row in (_episode_rows(run) if per_episode else [_row(run, evaluated)]))


def _as_text(name: str) -> str:
    return "'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _row(run: Result, evaluated: list[str]) -> list[Any]:
    metrics = Comparison.metrics(run)
    usual = [run.episodes, metrics["return"], metrics.get("regret", ""), run.unknowns.sum(), run.steps, run.guarantee]
    return usual + [metrics.get(name, "") for name in evaluated]


def _episode_rows(run: Result) -> Any:
    regret = [""] * run.episodes if run.regret is None else run.regret.tolist()
    columns = (run.returns.tolist(), regret, run.episode_unknowns.tolist(), run.lengths.tolist())
    return zip(range(1, run.episodes + 1), *columns, strict=True)
