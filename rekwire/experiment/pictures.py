"""Pictures for TensorBoard. Pillow draws them, since importing matplotlib would cost more than a short run."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from rekwire._core.basics import Floats, Ints
from rekwire.experiment.result import Result

WIDTH, HEIGHT = 340, 260
LEFT, TOP, RIGHT, BOTTOM = 56, 32, 330, 228
PLACE_BINS = 48
type Label = tuple[float, float, str, str]  # x, y, anchor and text


def draw(result: Result, spent: Ints) -> dict[str, bytes]:
    """PNG files by tag."""
    if not result.episodes:
        return {}
    episodes, stages = (result.first_episode, result.first_episode + result.episodes), (0, len(result.unknowns) - 1)
    drawn = {
        "maps/stage_by_time": _heat_map(
            unknown_rates(result).T, "Unknowns per episode", "episode", episodes, "stage", stages
        )
    }
    drawn["at_a_glance/4_by_stage"] = _bars(spent, result.stage_remaining, result.stage_budget)
    if result.places is not None and len(result.places):
        x, y, counts = result.places.T
        bins = [int(np.ptp(axis)) + 1 if not (axis % 1).any() and np.ptp(axis) < 200 else PLACE_BINS for axis in (y, x)]
        grid = np.histogram2d(y, x, bins, weights=counts)[0]
        drawn["maps/places"] = _heat_map(grid, "Unknowns by place", "x", (x.min(), x.max()), "y", (y.min(), y.max()))
    drawn["at_a_glance/5_where"] = drawn.get("maps/places", drawn["maps/stage_by_time"])
    return drawn


def unknown_rates(result: Result, columns: int = 100) -> Floats:
    """λ per episode as ``[period, stage]``, over equal periods of the run."""
    marks = np.append(result.first_episode, result.marks)
    history = np.vstack([np.zeros(len(result.unknowns)), result.unknown_history])
    edges = np.linspace(marks[0], marks[-1], min(columns, result.episodes) + 1)
    totals = np.column_stack([np.interp(edges, marks, stage) for stage in history.T])
    return np.diff(totals, axis=0) / np.diff(edges)[:, None]


def _bars(spent: Ints, remaining: Floats | None, budget: Floats | None) -> bytes:
    """Each stage's λ, with what remains beside it on a scale of its own, since that may be far more or less."""
    rows = {"spent": (spent, "#4a1486")} | ({} if remaining is None else {"remaining": (remaining, "#fd8d3c")})
    image = Image.new("RGB", (WIDTH, HEIGHT), "white")
    pen, height, edges = ImageDraw.Draw(image), (BOTTOM - TOP) / len(rows), np.linspace(LEFT, RIGHT, len(spent) + 1)
    labels = [(WIDTH / 2, 14, "mm", "Unknowns by stage"), *_axis("stage", (0, len(spent) - 1))]
    for index, (name, (values, colour)) in enumerate(rows.items()):
        base, scale = TOP + (index + 1) * height, (height - 24) / (values.max() or 1.0)
        for left, right, value in zip(edges, edges[1:], values, strict=False):
            pen.rectangle((left, base - scale * value, max(right - 1, left), base), colour)
        over = 0 if budget is None or index else int((spent > budget).sum())
        note = f"{name}: {values.sum():,.0f}" + f"; {over} stages over your budget" * bool(over)
        labels += [(LEFT, base - height + 12, "lm", note), (LEFT - 6, base - height + 24, "rt", f"{values.max():,.0f}")]
    return _labelled(image, labels)


def _heat_map(
    grid: Floats, title: str, x_name: str, x_range: tuple[float, float], y_name: str, y_range: tuple[float, float]
) -> bytes:
    shades = Image.fromarray((255 * np.sqrt(grid[::-1] / (grid.max() or 1.0))).astype(np.uint8))
    # Averaging keeps every stage visible when there are more of them than pixels.
    shades = shades.resize((RIGHT - LEFT, BOTTOM - TOP), Image.Resampling.BOX)
    image = Image.new("RGB", (WIDTH, HEIGHT), "white")
    image.paste(ImageOps.colorize(shades, "#f7f7f7", "#4a1486", "#fd8d3c"), (LEFT, TOP))
    ImageDraw.Draw(image).rectangle((LEFT - 1, TOP - 1, RIGHT, BOTTOM), outline="gray")
    labels = [
        (WIDTH / 2, 16, "mm", f"{title} (darkest: {grid.max():,.3g})"),
        (LEFT - 6, (TOP + BOTTOM) / 2, "rm", y_name),
        (LEFT - 6, BOTTOM, "rb", f"{y_range[0]:.3g}"),
        (LEFT - 6, TOP, "rt", f"{y_range[1]:.3g}"),
    ]
    return _labelled(image, labels + _axis(x_name, x_range))


def _axis(name: str, ends: tuple[float, float]) -> list[Label]:
    low, high = (f"{end:,.0f}" if end % 1 == 0 else f"{end:.2g}" for end in ends)
    return [
        ((LEFT + RIGHT) / 2, BOTTOM + 14, "mm", name),
        (LEFT, BOTTOM + 14, "lm", low),
        (RIGHT, BOTTOM + 14, "rm", high),
    ]


def _labelled(image: Image.Image, labels: list[Label]) -> bytes:
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(13)
    for x, y, anchor, text in labels:
        pen.text((x, y), text, "black", font, anchor)
    image.save(png := io.BytesIO(), "PNG", compress_level=1)
    return png.getvalue()
