"""Kernel ridge regression."""

from rekwire.regressors.kernel.adaptive import AdaptiveKernel
from rekwire.regressors.kernel.regressor import Kernel

__all__ = ["AdaptiveKernel", "Kernel"]
