"""Heat maps for TensorBoard. Pillow draws them, since importing matplotlib would cost more than a short run."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from rekwire._core.basics import Floats
from rekwire.experiment.result import Result

WIDTH, HEIGHT = 340, 260
LEFT, TOP, RIGHT, BOTTOM = 56, 32, 330, 228
PLACE_BINS = 48


def draw(result: Result) -> dict[str, bytes]:
    """PNG files by tag."""
    if not result.episodes:
        return {}
    episodes, stages = (result.first_episode, result.first_episode + result.episodes), (0, len(result.unknowns) - 1)
    drawn = {
        "maps/stage_by_time": _heat_map(
            unknown_rates(result).T, "Unknowns per episode", "episode", episodes, "stage", stages
        )
    }
    if result.places is not None and len(result.places):
        x, y, counts = result.places.T
        bins = [int(np.ptp(axis)) + 1 if not (axis % 1).any() and np.ptp(axis) < 200 else PLACE_BINS for axis in (y, x)]
        grid = np.histogram2d(y, x, bins, weights=counts)[0]
        drawn["maps/places"] = _heat_map(grid, "Unknowns by place", "x", (x.min(), x.max()), "y", (y.min(), y.max()))
    return drawn


def unknown_rates(result: Result, columns: int = 100) -> Floats:
    """λ per episode as ``[period, stage]``, over equal periods of the run."""
    marks = np.append(result.first_episode, result.marks)
    history = np.vstack([np.zeros(len(result.unknowns)), result.unknown_history])
    edges = np.linspace(marks[0], marks[-1], min(columns, result.episodes) + 1)
    totals = np.column_stack([np.interp(edges, marks, stage) for stage in history.T])
    return np.diff(totals, axis=0) / np.diff(edges)[:, None]


def _heat_map(
    grid: Floats, title: str, x_name: str, x_range: tuple[float, float], y_name: str, y_range: tuple[float, float]
) -> bytes:
    shades = Image.fromarray((255 * np.sqrt(grid[::-1] / (grid.max() or 1.0))).astype(np.uint8))
    # Averaging keeps every stage visible when there are more of them than pixels.
    shades = shades.resize((RIGHT - LEFT, BOTTOM - TOP), Image.Resampling.BOX)
    image = Image.new("RGB", (WIDTH, HEIGHT), "white")
    image.paste(ImageOps.colorize(shades, "#f7f7f7", "#4a1486", "#fd8d3c"), (LEFT, TOP))
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(13)
    pen.rectangle((LEFT - 1, TOP - 1, RIGHT, BOTTOM), outline="gray")
    labels = [
        (WIDTH / 2, 16, "mm", f"{title} (darkest: {grid.max():,.3g})"),
        ((LEFT + RIGHT) / 2, BOTTOM + 14, "mm", x_name),
        (LEFT, BOTTOM + 14, "lm", f"{x_range[0]:,.7g}" if x_range[0] % 1 == 0 else f"{x_range[0]:.2g}"),
        (RIGHT, BOTTOM + 14, "rm", f"{x_range[1]:,.9g}" if x_range[1] % 1 == 0 else f"{x_range[1]:.2g}"),
        (LEFT - 6, (TOP + BOTTOM) / 2, "rm", y_name),
        (LEFT - 6, BOTTOM, "rb", f"{y_range[0]:.3g}"),
        (LEFT - 6, TOP, "rt", f"{y_range[1]:.3g}"),
    ]
    for x, y, anchor, text in labels:
        pen.text((x, y), text, "black", font, anchor)
    image.save(png := io.BytesIO(), "PNG", compress_level=1)
    return png.getvalue()
