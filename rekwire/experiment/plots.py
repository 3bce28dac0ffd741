"""Figures from results. Each function draws on ``ax``, or on a new figure, and returns the axes.

Save one with ``plots.regret(table).figure.savefig("regret.pdf")``. For a comparison over several tasks, ``ax`` and
what is returned have one axes for each.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, as_array
from rekwire.experiment.comparison import Comparison, Comparisons, bootstrap_interval, interquartile_mean
from rekwire.experiment.result import Result

MAX_POINTS = 200
type Results = Result | Comparison | dict[str, Any]


def _for_each_task(plot: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plot)
    def panels(results: Results, ax: Any = None, **options: Any) -> Any:
        import matplotlib.pyplot as plt

        if not isinstance(results, Comparisons):
            return plot(results, ax, **options)
        if ax is None:
            ax = plt.subplots(1, len(results), figsize=(5 * len(results), 4), layout="constrained")[1]
        if len(axes := np.ravel(ax)) != len(results):
            raise ValueError(f"there are {len(results)} tasks and {len(axes)} axes; pass one for each")
        for own, (task, table) in zip(axes, results.items(), strict=True):
            legend = plot(table, own, **options).get_legend()
            own.set_title(task, parse_math=False)
            if legend and not own.figure.legends:  # The agents are the same in every panel.
                lines = dict(zip((text.get_text() for text in legend.texts), legend.legend_handles, strict=True))
                _legend(own.figure, lines, loc="outside upper center", ncols=min(len(lines), 5))
            if legend:
                legend.remove()
        return axes

    return panels


@_for_each_task
def evaluations(results: Results, ax: Any = None) -> Any:
    """The return of ``agent.act`` against steps, with bands as for ``returns``. The task's threshold is dotted.

    Runs are lined up at the multiples of ``evaluate_every``, each by its first evaluation from there on. One that has
    stopped keeps its last.
    """
    named = _named(results)
    if any(run.evaluation_rows is None for runs in named.values() for run in runs):
        raise ValueError("a run has no evaluations; pass evaluate_every= to run or compare, and take that many steps")
    ax, lines = _axes(ax), {}
    for name, runs in named.items():
        tables, every = [run.evaluations for run in runs], runs[0].evaluate_every or 1
        steps = np.unique(np.concatenate([table["steps"] // every * every for table in tables]))
        places = [np.minimum(table["steps"].searchsorted(steps), len(table) - 1) for table in tables]
        values = np.array([table["return"].iloc[own] for table, own in zip(tables, places, strict=True)])
        lines[name] = _band(ax, runs, steps, values)
    for threshold in {run.threshold for runs in named.values() for run in runs} - {None}:
        ax.axhline(threshold, color="grey", linestyle=":", linewidth=1)
    return _finish(ax, lines, "steps", "evaluation return")


@_for_each_task
def returns(results: Results, ax: Any = None) -> Any:
    """The returns in training: the interquartile mean over seeds, in a 95% bootstrap band."""
    return _curves(results, lambda run: run.returns, "return", ax, cumulative=False)


@_for_each_task
def regret(results: Results, ax: Any = None) -> Any:
    """Total regret so far, with bands as for ``returns``."""
    if any(run.regret is None for runs in _named(results).values() for run in runs):
        raise ValueError("regret needs a task with a known model; plot returns instead")
    return _curves(results, lambda run: run.regret, "total regret", ax, cumulative=True)


@_for_each_task
def unknowns(results: Results, ax: Any = None) -> Any:
    """Total λ so far, with bands as for ``returns``."""
    return _curves(results, lambda run: run.episode_unknowns, "λ so far", ax, cumulative=True)


@_for_each_task
def stage_unknowns(results: Results, ax: Any = None, *, budgets: bool = False) -> Any:
    """λ at each stage. With ``budgets``, the theory's bound is dashed beside it, on a logarithmic axis."""
    ax, lines = _axes(ax), {}
    for name, runs in _named(results).items():
        stages = np.arange(len(runs[0].unknowns))
        lines[name] = _band(ax, runs, stages, np.array([run.unknowns for run in runs]))
        if budgets and runs[0].budgets is not None:
            (lines[f"{name}: budget"],) = ax.plot(stages, runs[0].budgets, "--", color=lines[name].get_color())
            ax.set_yscale("symlog")
    ax.xaxis.get_major_locator().set_params(integer=True)
    return _finish(ax, lines, "stage", "λ")


def heat_map(result: Result, ax: Any = None) -> Any:
    """λ per episode, by stage and time."""
    from rekwire.experiment.pictures import unknown_rates

    ax = _axes(ax)
    extent = (result.first_episode, result.first_episode + result.episodes, -0.5, len(result.unknowns) - 0.5)
    image = ax.imshow(unknown_rates(result).T, origin="lower", aspect="auto", extent=extent, cmap="Purples", vmin=0)
    ax.figure.colorbar(image, ax=ax, label="λ per episode")
    return _finish(ax, {}, "episode", "stage")


def interval(regressor: Any, inputs: Any, ax: Any = None, *, positions: Any = None, truth: Any = None) -> Any:
    """A regressor's interval over ``inputs``, one a row, with its answers drawn where it knows.

    The inputs are placed at ``positions``: by default their value if they are numbers, and else their index.
    ``truth`` is a value for each.
    """
    ax, inputs = _axes(ax), as_array(inputs).reshape(len(inputs), -1)
    if positions is None:
        positions = inputs[:, 0] if inputs.shape[1] == 1 else np.arange(len(inputs))
    order = np.argsort(positions)
    x, inputs = as_array(positions)[order], inputs[order]
    lines = {}
    if hasattr(regressor, "interval"):
        lines["interval"] = ax.fill_between(x, *np.transpose([regressor.interval(row) for row in inputs]), alpha=0.25)
    (lines["known"],) = ax.plot(x, np.array([regressor.predict(row) for row in inputs], dtype=float), linewidth=2)
    if truth is not None:
        (lines["truth"],) = ax.plot(x, as_array(truth)[order], "k--", linewidth=1)
    return _finish(ax, lines, "input", "label")


def _curves(results: Results, series: Callable[[Result], Any], label: str, ax: Any, cumulative: bool) -> Any:
    ax, lines = _axes(ax), {}
    for name, runs in _named(results).items():
        episodes = min(run.episodes for run in runs)
        ends = np.unique(np.linspace(0, episodes, MAX_POINTS + 1).astype(int))
        totals = np.array([np.append(0.0, np.cumsum(series(run)))[ends] for run in runs])
        values = totals[:, 1:] if cumulative else np.diff(totals) / np.diff(ends)
        lines[name] = _band(ax, runs, runs[0].first_episode + ends[1:], values)
    return _finish(ax, lines, "episode", label)


def _band(ax: Any, runs: list[Result], x: Any, values: Floats) -> Any:
    (line,) = ax.plot(x, interquartile_mean(values))
    ax.fill_between(x, *bootstrap_interval(runs, values, 500), color=line.get_color(), alpha=0.2, linewidth=0)
    return line


def _named(results: Results) -> dict[str, list[Result]]:
    if isinstance(results, Result):
        return {results.record["agent"]: [results]}
    groups = results.results if isinstance(results, Comparison) else results
    return {name: [runs] if isinstance(runs, Result) else list(runs) for name, runs in groups.items() if runs}


def _axes(ax: Any) -> Any:
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(6, 4), layout="constrained")[1] if ax is None else ax


def _finish(ax: Any, lines: dict[str, Any], x_label: str, y_label: str) -> Any:
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.spines[["top", "right"]].set_visible(False)
    if lines:
        _legend(ax, lines)
    return ax


def _legend(owner: Any, lines: dict[str, Any], **options: Any) -> None:
    # Names are set afterwards, so that a dollar sign is not read as mathematics, nor an underscore as "hidden".
    legend = owner.legend(list(lines.values()), ["?"] * len(lines), frameon=False, **options)
    for text, name in zip(legend.texts, lines, strict=True):
        text.set(text=name, parse_math=False)
