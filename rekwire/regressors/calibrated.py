from rekwire._core.basics import Configured


class Calibrated(Configured):
    pass
