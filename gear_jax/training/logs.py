"""What a run records of each step: a line in a log, TensorBoard events and the rollouts."""

import concurrent.futures
import math
import re
import time
from collections.abc import Iterable

from etils import epath
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from gear_jax import files

_FILES = {"train": "metrics.jsonl", "eval": "eval.jsonl"}
_WRITER = concurrent.futures.ThreadPoolExecutor(1)


class Clock:
  """The seconds of a step and of its phases, under the names that they have in the log."""

  def __init__(self) -> None:
    self.seconds: dict[str, float] = {}
    self._last = time.perf_counter()

  def lap(self, phase: str) -> None:
    start, self._last = self._last, time.perf_counter()
    for name in f"{phase}_seconds", "step_seconds":
      self.seconds[name] = self.seconds.get(name, 0) + self._last - start


class Log:
  """The record of `train` or `eval`, up to the step that the run resumes from.

  Files are replaced whole, never appended to. So a kill leaves no half line, and buckets work. They
  are written in the background, while the devices go on with the next step.
  """

  def __init__(self, workdir: epath.Path, split: str, resumed: int, writes: bool) -> None:
    self._workdir, self._split, self._writes = workdir, split, writes
    self._file = workdir / _FILES[split]
    self._pending: concurrent.futures.Future | None = None
    written = files.read_log(self._file)
    self.lines = [line for line in written if line["step"] <= resumed]
    if not writes:
      return
    # Later steps are lost with their weights, and will be run again.
    if self.lines != written:
      files.write_records(self._file, self.lines)
    for pattern in f"rollouts/{split}-*.jsonl.gz", f"tensorboard/{split}/events.out.tfevents.*":
      for file in workdir.glob(pattern):
        if (step := re.search(r"\d+", file.name)) and int(step[0]) > resumed:
          file.unlink()

  def has(self, step: int) -> bool:
    return any(line["step"] == step for line in self.lines)

  def add(self, step: int, scores: dict[str, float], rollouts: Iterable[files.Record]) -> None:
    self.wait()
    self.lines.append({"step": step} | scores)
    if self._writes:
      self._pending = _WRITER.submit(self._write, step, scores, rollouts)

  def wait(self) -> None:
    """Until all that was added is on disk. Raises what the writing raised."""
    if self._pending:
      self._pending.result()

  def rollouts(self, step: int) -> list[files.Record]:
    return [record for _, record in files.read_records(self._rollouts(step))]

  def _write(self, step: int, scores: dict[str, float], rollouts: Iterable[files.Record]) -> None:
    files.write_records(self._rollouts(step), rollouts)
    event = Event(step=step, wall_time=time.time())
    for name, value in scores.items():
      if math.isfinite(value):
        event.summary.value.add(tag=name, simple_value=value)
    events = self._workdir / "tensorboard" / self._split / f"events.out.tfevents.{step:06}"
    events.parent.mkdir(parents=True, exist_ok=True)
    with events.open("wb") as file:
      RecordWriter(file).write(event.SerializeToString())
    files.write_records(self._file, self.lines)

  def _rollouts(self, step: int) -> epath.Path:
    return self._workdir / "rollouts" / f"{self._split}-{step:06}.jsonl.gz"
