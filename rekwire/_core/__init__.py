"""Compilation, the store of transitions and the episode loop. Nothing here is public."""
