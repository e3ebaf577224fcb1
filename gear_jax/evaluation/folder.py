"""An evaluation's folder: its settings, problems, replies and results."""

import json
from collections.abc import Iterable, Iterator

from etils import epath

from gear_jax import files, hub
from gear_jax.data.problems import Problem, read_problems
from gear_jax.errors import UserError
from gear_jax.files import Record
from gear_jax.tokenizer import Tokenizer

SETTINGS = "evaluation.json"
_MAY_CHANGE = {"limit", "samples"}  # So that a trial can grow into the whole evaluation.


class Folder:
  def __init__(self, path: str) -> None:
    self.root = epath.Path(path)
    self.replies = self.root / "replies.sqlite"
    self._problems = self.root / "problems.jsonl.gz"
    self._results = self.root / "results.jsonl"

  def check(self, settings: Record) -> None:
    """Refuses a folder that holds other files, or the results of other settings."""
    if (self.root / SETTINGS).exists():
      changed = self._changed(settings) - _MAY_CHANGE
      if changed and self._results.exists():
        raise UserError(
          f"{self.root} holds an evaluation with another {', '.join(sorted(changed))}. "
          "Choose another --out."
        )
    elif self.root.exists() and any(path != self.replies for path in self.root.iterdir()):
      raise UserError(f"{self.root} is not empty, and is no evaluation. Choose another --out.")

  def claim(self, settings: Record) -> bool:
    """Takes the folder for these settings, and says whether it has their problems already.

    Replies are saved under their whole request, so none is lost or misused when settings change.
    """
    if (self.root / SETTINGS).exists() and not self._changed(settings):
      return "notes" in read_json(self.root / SETTINGS)
    self._results.unlink(missing_ok=True)
    self.write_json(SETTINGS, {"format": 1, "settings": settings})
    return False

  def _changed(self, settings: Record) -> set[str]:
    saved = self.settings()
    return {key for key in settings if saved.get(key) != settings[key]}

  def write_problems(self, problems: Iterable[Problem]) -> int:
    return files.write_records(self._problems, map(Problem.to_record, problems))

  def seal(self, tokenizer: str | None, count: int, notes: list[str]) -> None:
    """Marks the problems as complete. The tokenizer is copied, so that the folder can be moved."""
    (self.root / "tokenizer").rmtree(missing_ok=True)
    for source in hub.model_folder(tokenizer).iterdir() if tokenizer else ():
      if source.name in hub.DESCRIPTION_FILES:
        files.write(self.root / "tokenizer" / source.name, source.read_bytes())
    self.write_json(SETTINGS, read_json(self.root / SETTINGS) | {"problems": count, "notes": notes})

  def write_results(self, rows: Iterable[Record]) -> None:
    files.write_records(self._results, rows)

  def write_json(self, name: str, value: Record) -> None:
    files.write(self.root / name, json.dumps(value, indent=2).encode() + b"\n")

  def settings(self) -> Record:
    return read_json(self.root / SETTINGS)["settings"]

  def count(self) -> int:
    return read_json(self.root / SETTINGS)["problems"]

  def notes(self) -> list[str]:
    """Sentences on what was left out or cut."""
    return read_json(self.root / SETTINGS)["notes"]

  def tokenizer(self) -> Tokenizer:
    return Tokenizer(str(self.root / "tokenizer"))

  def problems(self) -> Iterator[Problem]:
    return read_problems(self._problems)

  def results(self) -> list[Record]:
    if not self._results.exists():
      raise UserError(f"{self.root} is not finished. Repeat its `gear eval` command to resume it.")
    return files.read_log(self._results)


def read_json(path: epath.Path) -> Record:
  try:
    return json.loads(path.read_bytes())
  except ValueError as error:
    raise UserError(f"{path}: not valid JSON ({error}). Restore the file.") from None
