"""Checkpoints of version 0.1, which stored classes' names and attributes. ``docs/checkpoints.md`` says what is kept."""

from rekwire.experiment.format_1.agents import migrate

__all__ = ["migrate"]
