"""TensorBoard event files, written with TensorBoard's own record writer."""

import textwrap
import time
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from rekwire._core.basics import Ints
from rekwire.experiment import pictures
from rekwire.experiment.folder import naming
from rekwire.experiment.result import Result, stage_bands

MAX_STAGE_TAGS = 32


class Board:
    """One event file. Steps are the agent's lifetime episodes."""

    def __init__(self, folder: Path, horizon: int, episode: int) -> None:
        # Loaders read files in the order of their names, which a timestamp would not fix within one second.
        number = 1 + max(
            (int(path.name[-6:]) for path in folder.glob("events.out.tfevents." + "[0-9]" * 6)), default=-1
        )
        self.path = folder / f"events.out.tfevents.{number:06}"
        self.writer = RecordWriter(self.path.open("xb"))
        self.write(Event(file_version="brain.Event:2"))
        # This makes loaders drop what an earlier attempt logged beyond the checkpoint.
        self.write(Event(step=episode + 1, session_log=SessionLog(status=SessionLog.START)))
        bands, digits = stage_bands(horizon, MAX_STAGE_TAGS), len(str(horizon - 1))
        self.band_starts = [band.start for band in bands]
        self.bands = [
            f"stage_{band.start:0{digits}}" if len(band) == 1 else f"stages_{band.start:0{digits}}-{band[-1]:0{digits}}"
            for band in bands
        ]

    def write(self, event: Any) -> None:
        event.wall_time = time.time()
        with naming(self.path):
            self.writer.write(event.SerializeToString())

    def scalars(self, step: int, values: dict[str, float]) -> None:
        event = Event(step=step)
        for tag, value in values.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self.write(event)

    def by_stage(self, group: str, values: Any, combine: Any = np.add) -> dict[str, float]:
        """A tag in ``group`` for each band of stages."""
        combined = combine.reduceat(values, self.band_starts).tolist()
        return {f"{group}/{band}": value for band, value in zip(self.bands, combined, strict=True)}

    def text(self, step: int, tag: str, text: str) -> None:
        # Indented, Markdown shows it as it is.
        lines = (
            textwrap.fill(line, 100, initial_indent=" " * 4, subsequent_indent=" " * 15) for line in text.splitlines()
        )
        self.tensor(step, tag, "text", "\n".join(lines).encode())

    def tensor(self, step: int, tag: str, plugin: str, content: bytes) -> None:
        event = Event(step=step)
        value = event.summary.value.add(tag=tag)
        value.metadata.plugin_data.plugin_name = plugin
        value.tensor.dtype = "DT_STRING"
        value.tensor.string_val.append(content)
        self.write(event)

    def layout(self, categories: dict[str, dict[str, str]]) -> None:
        """Charts of several lines: for each category, the pattern of each chart's tags."""
        layout = layout_pb2.Layout()
        for name, charts in filter(lambda item: item[1], categories.items()):
            category = layout.category.add(title=name, closed=bool(layout.category))
            for title, pattern in charts.items():
                category.chart.add(title=title).multiline.tag.append(pattern)
        self.tensor(0, "custom_scalars__config__", "custom_scalars", layout.SerializeToString())

    def overview(self, result: Result, spent: Ints) -> None:
        """The pictures, and every stage's λ as a histogram."""
        event, horizon = Event(step=result.first_episode + result.episodes), len(result.unknowns)
        histogram = event.summary.value.add(tag="stages/unknowns").histo
        histogram.min, histogram.max, histogram.num = 0, horizon, result.unknowns.sum()
        histogram.bucket_limit.extend(range(1, horizon + 1))
        histogram.bucket.extend(result.unknowns.tolist())
        for tag, png in pictures.draw(result, spent).items():
            image = Summary.Image(width=pictures.WIDTH, height=pictures.HEIGHT, colorspace=3, encoded_image_string=png)
            event.summary.value.add(tag=tag, image=image)
        self.write(event)

    def hyperparameters(self, values: dict[str, Any]) -> None:
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        simple = {
            name: value if isinstance(value, bool | int | float) else str(value) for name, value in values.items()
        }
        self.write(Event(summary=hparams_pb(simple)))

    def flush(self) -> None:
        with naming(self.path):
            self.writer.flush()

    def close(self) -> None:
        with naming(self.path):
            self.writer.close()
