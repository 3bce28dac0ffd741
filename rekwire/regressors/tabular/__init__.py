"""One mean for each distinct input."""

from rekwire.regressors.tabular.regressor import Tabular, cell_key

__all__ = ["Tabular", "cell_key"]
