"""A run's folder: whose it is, who holds it, and the copies that make it stand alone."""

import contextlib
import datetime
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock
import numpy as np
import safetensors.numpy
from etils import epath
from ml_collections import ConfigDict

from gear_jax import files, hub
from gear_jax.config import checked, flatten
from gear_jax.data.loader import Dataset
from gear_jax.errors import UserError
from gear_jax.model.pretrained import Pretrained

FORMAT = 1
DTYPES, UNUSED = "dtypes.json", "unused.safetensors"

_OURS = (
  "checkpoints",
  "rollouts",
  "model",
  "problems",
  "tensorboard",
  "metrics.jsonl",
  "eval.jsonl",
)
# These may change when a run resumes. Files are known by their content, not by their names.
_FREE = (
  *("model.name", "model.attention", "data.train", "data.eval", "rollout.prompts_at_once"),
  *("train.steps", "train.prompts_at_once", "train.completions_at_once", "train.keep"),
  *("train.offload", "eval.every", "checkpoint.", "mesh.", "plan.", "hosts."),
)


class Workdir:
  """Attributes:
  saved: What config.json holds, or None before the first run.
  """

  def __init__(self, path: files.PathLike) -> None:
    self.path = epath.Path(path)
    self.saved = self._read()

  @property
  def config(self) -> ConfigDict:
    if not self.saved:
      raise UserError(f"{self.path} is not a workdir. Name the folder that `gear train` wrote.")
    return checked(self.saved["config"])

  @property
  def date(self) -> datetime.date:
    """The day that the run began, which a chat template may print."""
    return datetime.date.fromisoformat(self.saved["date"]) if self.saved else datetime.date.today()

  @contextlib.contextmanager
  def held(self) -> Iterator[None]:
    """Keeps other runs out, until this process ends in any way. A bucket cannot be locked."""
    if files.is_remote(self.path):
      yield
      return
    try:
      lock = filelock.FileLock(Path(self.path) / ".lock", blocking=False).acquire()
    except filelock.Timeout:
      raise UserError(f"{self.path} is in use by another run. {_ELSEWHERE}") from None
    with lock:
      self.saved = self._read()
      yield

  def check(self, config: ConfigDict, contents: Mapping[str, str] | None = None) -> None:
    """Refuses to continue a run with other settings or, by their fingerprints, other files."""
    if not self.saved:
      return
    before = flatten(self.config)
    changes = [
      f"{key} was {before[key]!r}, and is now {value!r}"
      for key, value in flatten(config).items()
      if value != before[key] and not key.startswith(_FREE)
    ]
    changes += [
      f"the content of {name} has changed"
      for name, fingerprint in (contents or {}).items()
      if fingerprint != self.saved["contents"][name]
    ]
    if changes:
      raise UserError(f"{self.path} holds another run: {'; '.join(changes)}. {_ELSEWHERE}")

  def write(
    self,
    config: ConfigDict,
    contents: Mapping[str, str],
    model: Pretrained,
    datasets: Mapping[str, Dataset],
  ) -> None:
    """Records the run, and adds whichever copies are missing."""
    settings = config.to_dict()
    if Path(model.name).is_dir():  # LoRA needs its base again, perhaps from another directory.
      settings["model"]["name"] = str(Path(model.name).resolve())
    date = self.date.isoformat()
    self.saved = {"format": FORMAT, "date": date, "contents": dict(contents), "config": settings}
    files.write(self.path / "config.json", json.dumps(self.saved, indent=2).encode())

    if not (self.path / "model" / DTYPES).exists():
      source = model.source
      copies = {n: (model.folder / n).read_bytes() for n in hub.description_files(model.folder)}
      unused = {name: np.asarray(source.tensor(name), order="C") for name in source.unused}
      copies |= {UNUSED: safetensors.numpy.save(unused), DTYPES: json.dumps(source.dtypes).encode()}
      for name, content in copies.items():
        files.write(self.path / "model" / name, content)
    for split, dataset in datasets.items():
      if not (copy := self.path / "problems" / f"{split}.jsonl.gz").exists():
        files.write_records(copy, dataset.records())

  def _read(self) -> dict | None:
    file = self.path / "config.json"
    if self.path.exists() and not self.path.is_dir():
      raise UserError(f"{self.path} is a file. Name a folder as the workdir.")
    if not file.exists():
      if taken := [name for name in _OURS if (self.path / name).exists()]:
        raise UserError(f"{self.path} holds a {taken[0]} that no run records. {_ELSEWHERE}")
      return None
    try:
      saved = json.loads(file.read_bytes())
      version, _, _ = saved["format"], saved["config"], saved["contents"]
    except (ValueError, KeyError, TypeError):
      raise UserError(f"{file} is not that of a gear-jax run. Name another workdir.") from None
    if version != FORMAT:
      raise UserError(f"{self.path} has format {version}, from a later gear-jax. Upgrade.")
    return saved


_ELSEWHERE = "Give this run a --workdir of its own."
