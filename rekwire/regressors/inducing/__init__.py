"""Ridge regression on inducing points, for regressors whose widths are left to calibration."""
