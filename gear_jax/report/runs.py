"""Reading what a report is made from: evaluations, workdirs and files of traces."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from etils import epath

from gear_jax import files, hub
from gear_jax.data.problems import Problem, read_problems
from gear_jax.data.prompts import PromptBuilder
from gear_jax.errors import UserError
from gear_jax.evaluation import copying, folder, replies
from gear_jax.evaluation.intervals import group_by
from gear_jax.evaluation.tasks import Wording
from gear_jax.files import Record
from gear_jax.tokenizer import Tokenizer


@dataclasses.dataclass(eq=False)
class Run:
  """One model's measured rows from one place. `problems` reads their problems afresh."""

  model: str
  path: str
  tokenizer: str
  builder: PromptBuilder
  problems: Callable[[], Iterator[Problem]]
  rows: list[Record]


@dataclasses.dataclass(frozen=True)
class Curves:
  name: str
  train: list[Record]
  held_out: list[Record]


@dataclasses.dataclass
class Inputs:
  """All that was read. The first three fields are for traces that do not say so themselves."""

  tokenizer: str | None = None
  benchmark: str | None = None
  thinking: bool = True
  runs: list[Run] = dataclasses.field(default_factory=list)
  curves: list[Curves] = dataclasses.field(default_factory=list)
  notes: list[str] = dataclasses.field(default_factory=list)

  def read(self, arguments: Sequence[str]) -> "Inputs":
    """Each argument is a path, or `NAME=PATH` to say what the page calls its model."""
    for argument in arguments:
      named = "=" in argument and not epath.Path(argument).exists()
      name, path = argument.split("=", 1) if named else ("", argument)
      if (epath.Path(path) / folder.SETTINGS).exists():
        self._evaluation(name, path)
      elif hub.is_workdir(path):
        self._workdir(name or epath.Path(path).resolve().name, path)
      elif epath.Path(path).is_dir():
        raise UserError(f"{path} is neither an evaluation nor a workdir. Name one, or a file.")
      else:
        self._traces(name, path)
    return self

  def put_first(self, model: str) -> None:
    """Makes a model the one that the others are compared with."""
    if model not in (names := dict.fromkeys(run.model for run in self.runs)):
      raise UserError(f"--baseline {model!r} is not in the report. Choose from {list(names)}.")
    self.runs.sort(key=lambda run: run.model != model)

  def _evaluation(self, name: str, path: str) -> None:
    saved = folder.Folder(path)
    settings, rows = saved.settings(), saved.results()
    name, pooled = name or settings["model"], bool(name)
    scored = [
      row | {"scale": length_name(settings["length"])} for row in rows if "error" not in row
    ]
    if failed := len(rows) - len(scored):
      self.notes.append(f"{name}: {failed:,} of {len(rows):,} requests failed and are left out.")
    if any(row.get("summarised") for row in scored):
      self.notes.append(f"{name}: its server hides or summarises thinking, so overlaps say little.")
    self.notes += [f"{name}: {note}" for note in saved.notes()]
    if settings["tokenizer"]:
      tokenizer = settings["tokenizer"]
      builder: PromptBuilder = Wording(saved.tokenizer(), thinking=settings["thinking"])
    else:
      tokenizer, builder = self._named_builder(path, settings["thinking"])
      copying.measure(builder, saved.problems(), scored)
    self._add(Run(name, path, tokenizer, builder, saved.problems, scored), pooled)

  def _traces(self, name: str, path: str) -> None:
    tokenizer, builder = self._named_builder(path, self.thinking)
    saved = replies.Saved(path, self.benchmark)
    rows = saved.rows(builder.opens_thinking, need_prompts=True)
    copying.measure(builder, saved.problems(), rows)
    stem = epath.Path(path).name.removesuffix(".gz").removesuffix(".jsonl")
    for model, own in group_by(rows, lambda row: name or row["model"] or stem).items():
      self._add(Run(model, path, tokenizer, builder, saved.problems, own))

  def _workdir(self, name: str, path: str) -> None:
    """Reads the logs, and the first and last rollouts on held-out problems, or else in training."""
    root = epath.Path(path)
    train, held_out = (files.read_log(root / f"{log}.jsonl") for log in ("metrics", "eval"))
    self.curves.append(Curves(name, train, held_out))
    for split in "eval", "train":
      if steps := sorted(root.glob(f"rollouts/{split}-*.jsonl.gz")):
        break
    else:
      return
    config = folder.read_json(root / "config.json")["config"]
    data, whole_prompt = config["data"], config["reward"]["whole_prompt"]
    builder = PromptBuilder(Tokenizer(path), data["prompt"], data["thinking"], whole_prompt)
    problems = functools.partial(read_problems, root / "problems" / f"{split}.jsonl.gz")
    logs = {step: files.read_log(step) for step in (steps[0], steps[-1])}
    rows = list(itertools.chain(*logs.values()))
    groups = group_by(rows, "problem")
    for line, problem in enumerate(problems()):
      about = copying.describe(problem) if line in groups else {}
      for row in groups.get(line, []):
        row |= about | {"score": row["accuracy"], "opened": builder.opens_thinking}
    copying.measure(builder, problems(), rows)
    for step, own in logs.items():
      model = f"{name}, step {int(step.name.split('.')[0].rpartition('-')[2])}"
      self._add(Run(model, str(step), config["model"]["name"], builder, problems, own))

  def _named_builder(self, path: str, thinking: bool) -> tuple[str, PromptBuilder]:
    if not self.tokenizer:
      raise UserError(f"The traces of {path} have no tokenizer. Name one with --tokenizer.")
    return self.tokenizer, Wording(Tokenizer(self.tokenizer), thinking=thinking)

  def _add(self, run: Run, pooled: bool = False) -> None:
    """Runs of one name are one model, unless they answer the same problem at the same length.

    Args:
      pooled: The user gave the name, so they are one model even then, as a method's seeds are.
    """

    def answered(run: Run) -> set[tuple[str, str]]:
      return {(row.setdefault("scale", ""), row["digest"]) for row in run.rows}

    own = answered(run)
    if not pooled and any(o.model == run.model and own & answered(o) for o in self.runs):
      run.model += f" ({run.path})"
    for row in run.rows:
      row["model"] = run.model
    self.runs += [run] if run.rows else []


def length_name(tokens: int | None) -> str:
  return "" if not tokens else f"{tokens // 1024}k" if tokens % 1024 == 0 else str(tokens)
