"""Writing problems to a file, without losing what an earlier command left there."""

import hashlib
from collections.abc import Iterable, Iterator

import tqdm
from etils import epath

from gear_jax import files
from gear_jax.data.problems import Problem
from gear_jax.errors import UserError


class Output:
  """Checks the path at once, before any work is done or paid for.

  Attributes:
    replies: Where a model's replies for this file are saved. If they are there, the command is a
      rerun, and may replace the file with one that still holds all of its problems.
  """

  def __init__(self, path: str, overwrite: bool = False, calls_model: bool = False) -> None:
    self.path, self.replies = path, f"{path}.replies"
    self._earlier: set[bytes] = set()
    if epath.Path(path).is_dir() or path.endswith((".parquet", ".csv")):
      raise UserError(f"--out {path}: problems are written as JSON Lines. Name a .jsonl file.")
    if epath.Path(path).exists() and not overwrite:
      if not (calls_model and epath.Path(self.replies).exists()):
        raise UserError(f"{path} exists. Choose another --out, or give --overwrite.")
      self._earlier = {_digest(record) for _, record in files.read_records(path)}

  def write(self, problems: Iterable[Problem], total: int | None = None) -> None:
    shown = tqdm.tqdm(problems, total=total, unit=" problems", disable=None)
    files.write_records(self.path, self._checked(shown))

  def _checked(self, problems: Iterable[Problem]) -> Iterator[files.Record]:
    """Raises after the last record, which is before the file is replaced."""
    record = None
    for problem in problems:
      yield (record := problem.to_record())
      if self._earlier:
        self._earlier.discard(_digest(record))
    if record is None:
      raise UserError(f"No problem is left, so {self.path} was not written. Check the input.")
    if self._earlier:
      raise UserError(
        f"{self.path} holds {len(self._earlier)} problems that this run would replace. "
        "Give --overwrite to do so: the saved replies are reused."
      )


def _digest(record: files.Record) -> bytes:
  return hashlib.sha256(files.json_line(record).encode()).digest()
