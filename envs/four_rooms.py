"""A finite task, built from arrays, so that runs on it are compiled and report regret."""

import numpy as np

import rekwire as rk

LAYOUT = """
S....#.....
.....#.....
...........
.....#.....
.....#.....
#.####.....
.....###.##
.....#.....
.....#.....
...........
.....#....G
"""
MOVES = ((0, -1), (1, 0), (0, 1), (-1, 0))


class FourRooms(rk.envs.FiniteMDP):
    """Four rooms joined by doors (after Sutton, Precup and Singh, 1999).

    States: ``row * 11 + column``, starting at the top left. With probability ``slip``, a move is a random one.
    Reward: 1 for entering the bottom right corner, which ends the episode.
    """

    def __init__(self, slip=0.1, horizon=60):
        grid = np.array([list(row) for row in LAYOUT.split()])
        self.shape = grid.shape  # It lets TensorBoard draw where λ falls.
        transitions = np.zeros((grid.size, 4, grid.size))
        for state, cell in enumerate(np.ndindex(grid.shape)):
            for move, step in enumerate(MOVES):
                target = tuple(np.clip(np.add(cell, step), 0, len(grid) - 1))
                successor = state if grid[target] == "#" else np.ravel_multi_index(target, grid.shape)
                transitions[state, :, successor] += slip / 4 + (1 - slip) * (np.arange(4) == move)
        goal = grid.ravel() == "G"
        super().__init__(transitions, np.broadcast_to(goal, transitions.shape), horizon=horizon, terminal=goal)
