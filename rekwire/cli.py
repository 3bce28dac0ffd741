"""The ``rekwire`` command. It imports the library only once it has work, so that ``--help`` is instant."""

import contextlib
import functools
import gc
import io
import json
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Model-free KWIK reinforcement learning.", add_completion=False, rich_markup_mode=None, no_args_is_help=True
)

CHECKPOINT_EVERY = 1_000_000  # By default, so that a logged run can always be resumed or loaded.

UNSAVED = "nothing was saved, which takes --logdir"
# The library's advice is in Python. These are its words on the command line.
OPTIONS = {
    r"features=\S*Grid": "--features grid",
    r"pass low= and high=": "--features 'grid(low=[...], high=[...])'",
    r"Task\(env, (\w+=.*)\)$": r"--fact '\1'",
    r"the true range to Task": "--fact 'reward_range=(low, high)'",
}


def _number(text: str) -> int | float:
    """A count, also as ``1e4``. The library says so if it is not whole."""
    return int(text) if str(text).isdecimal() else float(text)


def _budget(text: str) -> float | list[float]:
    return list(map(float, text.split(","))) if "," in str(text) else float(text)


def _count(help: str) -> Any:
    return Option(help=help, parser=_number, metavar="N")


TaskName = Annotated[str, Argument(help="A Gymnasium id, a built-in task, or file.py:Name.", show_default=False)]
RegressorName = Annotated[str | None, Option(help="A regressor from 'rekwire list', or file.py:Name.")]
FeatureName = Annotated[str | None, Option(help="A feature map from 'rekwire list', or file.py:name.")]
Episodes = Annotated[
    int | None, _count("Episodes to play. Without this or --steps: 1,000 for a finite task, else 100.")
]
Steps = Annotated[int | None, _count("Stop with the episode that reaches this many steps.")]
Fact = Annotated[list[str] | None, Option(help="Declare a fact of the task, as in horizon=50 or 'reward_range=(0,1)'.")]
Logdir = Annotated[Path | None, Option(help="A folder for TensorBoard's events and for checkpoints.")]
Every = Annotated[int | None, _count("Episodes between checkpoints.")]
Budget = Annotated[
    Any,
    Option(
        help="Unknowns to track against: a total, or for each stage, as in 5,4,3.",
        parser=_budget,
        metavar="N",
    ),
]
EvaluateEvery = Annotated[int | None, _count("Steps between evaluations of the policy.")]
EvaluationEpisodes = Annotated[int, _count("Episodes in each evaluation.")]
Threshold = Annotated[float | None, Option(help="The return that counts as solving the task; by default Gymnasium's.")]
KeepBest = Annotated[bool, Option("--keep-best", help="Keep the agent at its best evaluation, in the checkpoint.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


@app.command()
def run(
    task: TaskName,
    agent: Annotated[str, Option(help="An agent from 'rekwire list', with any settings: 'rmax(m=5)'.")] = "rekwire",
    regressor: RegressorName = None,
    features: FeatureName = None,
    episodes: Episodes = None,
    steps: Steps = None,
    seed: Annotated[int, _count("The run's seed.")] = 0,
    evaluate_every: EvaluateEvery = None,
    evaluation_episodes: EvaluationEpisodes = 20,
    threshold: Threshold = None,
    keep_best: KeepBest = False,
    fact: Fact = None,
    logdir: Logdir = None,
    checkpoint_every: Every = None,
    resume: Annotated[bool, Option("--resume", help="Carry on from the checkpoint; --episodes is the total.")] = False,
    budget: Budget = None,
    stop_at_budget: Annotated[bool, Option("--stop-at-budget", help="Stop when that budget is spent.")] = False,
    as_json: Json = False,
) -> None:
    """Train an agent on a task."""
    from rekwire import experiment, names

    with _working(as_json, "the same command with --resume carries on" if logdir else UNSAVED):
        if keep_best and not logdir:
            raise ValueError("--keep-best keeps the agent in the checkpoint; pass --logdir")
        made = names.make_task(task, fact or [], threshold)
        result = experiment.run(
            names.make_agent(agent, regressor, features),
            made,
            _episodes(episodes, steps, made),
            steps=steps,
            seed=seed,
            evaluate_every=evaluate_every,
            evaluation_episodes=evaluation_episodes,
            keep_best=keep_best,
            logdir=logdir,
            checkpoint_every=CHECKPOINT_EVERY if logdir and checkpoint_every is None else checkpoint_every,
            resume=resume,
            budget=budget,
            stop_at_budget=stop_at_budget,
        )
    _show(json.dumps(result.to_dict()) if as_json else result.summary())
    if logdir and not as_json:
        _show(f"logs       tensorboard --logdir {shlex.quote(str(logdir.expanduser()))}")


@app.command()
def compare(
    tasks: Annotated[list[str], Argument(help="One task or more, each as for 'run'.", show_default=False)],
    agent: Annotated[
        list[str] | None, Option(help="An agent; repeat it. By default rekwire, and rmax and delayed-q where they fit.")
    ] = None,
    regressor: Annotated[list[str] | None, Option(help="A regressor for rekwire to run; repeat it.")] = None,
    features: FeatureName = None,
    episodes: Episodes = None,
    steps: Steps = None,
    seeds: Annotated[int, _count("How many seeds, from 0.")] = 10,
    evaluate_every: EvaluateEvery = None,
    evaluation_episodes: EvaluationEpisodes = 20,
    threshold: Threshold = None,
    n_jobs: Annotated[int, Option(help="Processes; -1 for one a core.")] = 1,
    fact: Fact = None,
    logdir: Logdir = None,
    checkpoint_every: Every = None,
    budget: Budget = None,
    csv: Annotated[Path | None, Option(help="Write one row for each run to this file.")] = None,
    as_json: Json = False,
) -> None:
    """Compare agents or regressors over seeds."""
    from rekwire import experiment, names

    with _working(as_json, "the same command carries on" if logdir else UNSAVED):
        makers = {task: functools.partial(names.make_task, task, fact or [], threshold) for task in tasks}
        made = [make() for make in makers.values()]
        agents = {name: names.make_agent(name, None, features) for name in agent or []}
        agents |= {name: names.make_agent("rekwire", name, features) for name in regressor or []}
        table = experiment.compare(
            agents or names.default_agents(made, features),
            makers if len(tasks) > 1 else makers[tasks[0]],
            _episodes(episodes, steps, *made),
            steps=steps,
            seeds=seeds,
            evaluate_every=evaluate_every,
            evaluation_episodes=evaluation_episodes,
            n_jobs=n_jobs,
            logdir=logdir,
            checkpoint_every=checkpoint_every,
            budget=budget,
        )
    _show(json.dumps(table.to_dict()) if as_json else repr(table))
    if csv:
        table.to_csv(csv)


@app.command()
def evaluate(
    checkpoint: Annotated[Path, Argument(help="A saved agent, or a run's log folder.", show_default=False)],
    task: TaskName,
    episodes: Annotated[int, _count("Episodes to play.")] = 20,
    seed: Annotated[int, _count("The seed of those episodes.")] = 0,
    best: Annotated[bool, Option("--best", help="Take the agent that --keep-best kept.")] = False,
    regressor: Annotated[str | None, Option(help="Your own regressor, if the agent had one.")] = None,
    features: Annotated[str | None, Option(help="Your own features, if the agent had them.")] = None,
    fact: Fact = None,
    as_json: Json = False,
) -> None:
    """Play a saved agent's policy, without learning."""
    from rekwire import experiment, names

    with _working(as_json, "nothing was changed"):
        made, parts = names.make_task(task, fact or []), names.make_parts(regressor, features)
        agent = experiment.load(checkpoint, **{"features": made.features} | parts, best=best)
        returns = experiment.evaluate(agent, lambda: made, episodes, seed)
    summary = f"return {returns.mean():,.4g} over {episodes:,.0f} episodes; the worst {returns.min():,.4g}"
    _show(json.dumps({"return": returns.mean(), "returns": returns.tolist()}) if as_json else summary)


@app.command("list")
def list_names() -> None:
    """List the tasks, agents, regressors and feature maps."""
    from rekwire import names

    _show(names.catalogue())


@contextlib.contextmanager
def _working(as_json: bool, carry_on: str) -> Iterator[None]:
    """Keep what an env or a plug-in prints out of the JSON, and show what work that ends early has to show."""
    try:
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            yield
    except (Exception, KeyboardInterrupt) as error:
        if (table := getattr(error, "table", None)) and len(table.to_frame()):
            _show(json.dumps(table.to_dict()) if as_json else repr(table))
        elif (result := getattr(error, "result", None)) and getattr(result, "episodes", 0):
            _show(json.dumps(result.to_dict()) if as_json else result.summary())
        if isinstance(error, KeyboardInterrupt):
            _show(f"interrupted; {carry_on}", sys.stderr)
        raise


def _episodes(episodes: int | None, steps: int | None, *tasks: Any) -> int | None:
    if episodes is not None or steps is not None:
        return episodes
    return 1000 if all(task.space.discrete for task in tasks) else 100


def _show(text: str, file: Any = None) -> None:
    file = file or sys.stdout
    print(
        text if "utf" in (file.encoding or "utf").lower() else text.replace("λ     ", "lambda").replace("λ", "lambda"),
        file=file,
    )


def main() -> None:
    """Run the command, and turn bad input into one line and exit status 2."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app()
    except (ValueError, OSError) as error:
        line = " ".join(str(error).split())
        words = [match.expand(option) for advice, option in OPTIONS.items() if (match := re.search(advice, line))]
        _show(f"rekwire: {line}" + "".join(f" (here: {option})" for option in words), sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # Otherwise Python would search the compiler's objects for cycles, only to exit.
