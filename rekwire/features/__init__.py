"""Feature maps φ(s, a). An agent's ``features=`` also takes a function, an array, a transformer or a module."""

from rekwire.features.adapters import Function, Network, Table, Transformer, as_features
from rekwire.features.base import FeatureMap
from rekwire.features.maps import Fourier, Grid, Observation, OneHot, RadialBasis, RandomFourier, Tiles

__all__ = [
    "FeatureMap",
    "Fourier",
    "Function",
    "Grid",
    "Network",
    "Observation",
    "OneHot",
    "RadialBasis",
    "RandomFourier",
    "Table",
    "Tiles",
    "Transformer",
    "as_features",
]
