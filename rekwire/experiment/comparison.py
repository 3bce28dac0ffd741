"""The results of ``compare``, and their statistics."""

import csv
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rekwire._core.ledger import GUARANTEES
from rekwire.experiment.folder import naming
from rekwire.experiment.result import Result, plain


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
    low, high = bootstrap((values,), interquartile_mean, **options).confidence_interval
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
        """A run's mean return over its last tenth, its total regret where known, and its λ."""
        regret = {} if result.regret is None else {"regret": float(result.regret.sum())}
        return {"return": result.final_return, **regret, "unknowns": float(result.unknowns.sum())}

    def statistics(self) -> dict[str, dict[str, Statistic]]:
        """Each agent's statistic for each metric."""
        table: dict[str, dict[str, Statistic]] = {}
        for name, runs in self.results.items():
            table[name], rows = {}, [self.metrics(run) for run in runs]
            for metric in rows[0] if rows else ():
                values = np.array([row[metric] for row in rows])
                worst = values.argmin() if metric == "return" else values.argmax()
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
        path = Path(path).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        with naming(path), path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            columns = ["episode", "return", "regret", "unknowns", "steps"]
            writer.writerow(["agent", "seed", *(columns if per_episode else ["episodes", *columns[1:], "guarantee"])])
            for name, runs in self.results.items():
                text = "'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name
                for run in runs:
                    writer.writerows([text, run.record["seed"], *row] for row in _rows(run, per_episode))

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
        return "\n".join([*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), *self.notes()])


def _rows(run: Result, per_episode: bool) -> Any:
    if not per_episode:
        metrics = Comparison.metrics(run)
        return [
            [run.episodes, metrics["return"], metrics.get("regret", ""), run.unknowns.sum(), run.steps, run.guarantee]
        ]
    regret = [""] * run.episodes if run.regret is None else run.regret.tolist()
    columns = (run.returns.tolist(), regret, run.episode_unknowns.tolist(), run.lengths.tolist())
    return zip(range(1, run.episodes + 1), *columns, strict=True)
