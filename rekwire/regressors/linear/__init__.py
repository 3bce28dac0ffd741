"""Ridge regression."""

from rekwire.regressors.linear.regressor import Linear

__all__ = ["Linear"]
