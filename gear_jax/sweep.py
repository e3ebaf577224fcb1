"""`gear sweep`: arms on several seeds, each trained and evaluated, in one report.

Every job is a `gear` command in a process of its own, which frees the devices when it ends and
resumes its own folder. So a sweep keeps no state.
"""

import csv
import dataclasses
import io
import logging
import re
import runpy
import shlex
import statistics
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from gear_jax import files
from gear_jax.arms import SWEEPS
from gear_jax.config import checked, load_config
from gear_jax.errors import UserError
from gear_jax.evaluation import folder, intervals

_log = logging.getLogger(__name__)

Arms = Mapping[str, Mapping[str, Any]]  # For each name, the keys that it changes.

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_MEASURES = {"score": 100, "overlap_3": 100, "distractor_overlap": 100, "think_tokens": 1}


def read_arms(source: str) -> Arms:
  if source in SWEEPS:
    return SWEEPS[source]
  try:
    return {name: dict(changes) for name, changes in runpy.run_path(source)["ARMS"].items()}
  except Exception as error:  # The file is the user's own code.
    raise UserError(
      f"{source} gives no arms ({type(error).__name__}: {error}). Name {', '.join(SWEEPS)}, "
      'or a Python file with ARMS = {"name": {"reward.beta": 0.5}, ...}.'
    ) from None


@dataclasses.dataclass(frozen=True)
class Sweep:
  """Attributes:
  evaluations: Each is NAME=OPTIONS of `gear eval`. Without any, `data.eval` is evaluated.
  """

  config: str
  overrides: Sequence[str]
  arms: Arms
  seeds: Sequence[int]
  evaluations: Sequence[str]
  out: Path

  def run(self) -> str:
    """Writes report.html and seeds.csv, and gives a table of the means over seeds."""
    # All settings are checked before the first job.
    jobs = {(arm, seed): self._settings(arm, seed) for seed in self.seeds for arm in self.arms}
    evaluations = {job: self._evaluations(config) for job, (config, _) in jobs.items()}
    rows, inputs, curves = [], [], []
    for (arm, seed), (config, overrides) in jobs.items():
      home, model = self.out / arm / f"seed-{seed}", config.model.name
      if config.train.steps:  # An arm without steps is the base model.
        model = str(home / "run")
        _gear("train", "--config", self.config, "--workdir", model, *overrides)
        curves.append(f"{arm}, seed {seed}={model}")
      for name, options in evaluations[arm, seed].items():
        # A folder for each number of steps, so that a sweep can be trained further.
        results = home / f"{name}-step-{config.train.steps}"
        files.write(prompt := home / "prompt.txt", config.data.prompt.encode())
        worded = [] if any(o.startswith("--benchmark") for o in options) else ["--prompt", prompt]
        _gear("eval", "--model", model, "--out", results, *_sampling(config), *worded, *options)
        inputs.append(f"{arm}={results}")
        rows.append({"evaluation": name, "arm": arm, "seed": seed} | _means(results))
    _gear("report", *inputs, "--out", self.out / "report.html")
    if curves:
      _gear("report", *curves, "--out", self.out / "training.html")
    _write_csv(self.out / "seeds.csv", rows)
    return "\n".join(_table(rows))

  def _settings(self, arm: str, seed: int) -> tuple[ConfigDict, list[str]]:
    changes = {**self.arms[arm], "seed": seed}
    overrides = [*self.overrides, *(f"--config.{key}={value}" for key, value in changes.items())]
    config = checked(load_config(self.config, overrides))
    if config.hosts.detect or config.hosts.count > 1:
      raise UserError("A sweep runs on one host. On several, run `gear train` for each arm.")
    _require_name(arm)
    return config, overrides

  def _evaluations(self, config: ConfigDict) -> dict[str, list[str]]:
    if not (self.evaluations or config.data.eval):
      raise UserError('Nothing to evaluate on. Set data.eval, or add --eval "NAME=--data FILE".')
    pairs = [text.partition("=") for text in self.evaluations]
    named = {_require_name(name): shlex.split(options) for name, _, options in pairs}
    if len(named) < len(pairs) or not all(named.values()):
      raise UserError('Give each --eval a name of its own and options: "NAME=--data FILE".')
    return named or {"held-out": ["--data", config.data.eval]}


def _require_name(name: str) -> str:
  if not _NAME.fullmatch(str(name)):
    raise UserError(f"{name!r} cannot name a folder. Use letters, digits, dots and hyphens.")
  return name


def _sampling(config: ConfigDict) -> list[object]:
  rollout = config.rollout
  options = ["--max-new-tokens", rollout.max_new_tokens, "--temperature", rollout.temperature]
  options += ["--samples", config.eval.samples or rollout.group_size, "--dtype", config.model.dtype]
  options += ["--top-p", rollout.top_p, "--seed", config.seed, "--think-end", rollout.think_end]
  mesh = ",".join(f"{axis}={size}" for axis, size in config.mesh.items() if size > 1)
  given = {"--top-k": rollout.top_k, "--think-budget": rollout.think_budget, "--mesh": mesh}
  options += [f"{option}={value}" for option, value in given.items() if value]
  return options + ["--no-thinking"] * (not config.data.thinking)


def _gear(*arguments: object) -> None:
  words = list(map(str, arguments))
  _log.info("gear %s", shlex.join(words))
  if subprocess.run([sys.executable, "-m", "gear_jax", *words], stdout=2).returncode:
    raise UserError("The command above failed. Mend that, and the same sweep goes on from there.")


def _means(results: Path) -> dict[str, float | None]:
  rows = folder.Folder(str(results)).results()
  means = {field: intervals.mean(rows, field, by_task=True) for field in _MEASURES}
  return {field: mean.mean if mean else None for field, mean in means.items()}


def _write_csv(path: Path, rows: Sequence[files.Record]) -> None:
  writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
  writer.writeheader()
  writer.writerows(rows)
  files.write(path, text.getvalue().encode())


def _table(rows: Sequence[files.Record]) -> Iterator[str]:
  def cell(own: list[files.Record], field: str) -> str:
    values = [_MEASURES[field] * row[field] for row in own if row[field] is not None]
    if not values:
      return "-"
    return f"{statistics.fmean(values):.1f} ({min(values):.1f} to {max(values):.1f})"

  yield "The mean and range over seeds. Scores and overlaps are in percent."
  for name, within in intervals.group_by(rows, "evaluation").items():
    yield f"\n{name:20}" + "".join(f"{field:>26}" for field in _MEASURES)
    for arm, own in intervals.group_by(within, "arm").items():
      yield f"{arm:20}" + "".join(f"{cell(own, field):>26}" for field in _MEASURES)
