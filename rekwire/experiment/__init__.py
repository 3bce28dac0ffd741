"""Running, comparing, saving and showing."""

from rekwire._core.archive import CheckpointError
from rekwire.experiment import plots
from rekwire.experiment.checkpoint import load
from rekwire.experiment.comparing import compare
from rekwire.experiment.comparison import Comparison
from rekwire.experiment.result import Result
from rekwire.experiment.training import run

__all__ = ["CheckpointError", "Comparison", "Result", "compare", "load", "plots", "run"]
