"""Running, fitting, evaluating, comparing, saving and showing."""

from rekwire._core.archive import CheckpointError
from rekwire.experiment import plots
from rekwire.experiment.checkpoint import load
from rekwire.experiment.comparing import compare
from rekwire.experiment.comparison import Comparison, Comparisons
from rekwire.experiment.evaluation import evaluate
from rekwire.experiment.fitting import fit
from rekwire.experiment.result import Result
from rekwire.experiment.training import run, track

__all__ = [
    "CheckpointError",
    "Comparison",
    "Comparisons",
    "Result",
    "compare",
    "evaluate",
    "fit",
    "load",
    "plots",
    "run",
    "track",
]
