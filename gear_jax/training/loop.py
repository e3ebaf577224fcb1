"""The training loop: sample, score, update, record."""

import contextlib
import logging
import math
import signal
import statistics
from collections.abc import Callable
from typing import Any

import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from gear_jax import files
from gear_jax.config import checked
from gear_jax.errors import UserError
from gear_jax.training import hosts, lessons, rollouts, update
from gear_jax.training.checkpoints import Checkpoints
from gear_jax.training.logs import Clock, Log
from gear_jax.training.run import Run
from gear_jax.training.update import State
from gear_jax.training.workdir import Workdir

_log = logging.getLogger(__name__)

Watcher = Callable[[list[files.Record]], object]

PATIENCE = 5  # Steps in a row without a finite gradient.


def train_step(run: Run, state: State, step: int) -> tuple[dict[str, float], list[rollouts.Group]]:
  """One whole step, which changes `state`."""
  train, size, clock = run.config.train, run.config.train.prompts_per_step, Clock()
  groups: list[rollouts.Group] = []
  for turn in range(train.rounds if train.objective == "dapo" else 1):
    draws = run.curriculum.batch(run.config.seed, step, size, turn)
    if run.teacher:
      sampled = [[run.teacher.complete(draw.prompt)] for draw in draws]
    else:
      sampled = run.roller.sample(state.for_sampling(), draws, step)
    clock.lap("sample")
    groups += map(run.roller.score, draws, sampled)
    clock.lap("score")
    if sum(map(lessons.has_contrast, groups)) >= size:
      break

  chosen, notes = lessons.choose(groups, train.objective, train.advantages, size)
  scores = update.learn(state, chosen, run.method, run.passes, run.optimiser, step)
  clock.lap("update")
  return rollouts.means(groups) | notes | scores | clock.seconds, groups


def train(config: Any, workdir: files.PathLike, on_step: Watcher | None = None) -> dict[str, Log]:
  """Trains up to `train.steps`, from the workdir's newest checkpoint if it has one.

  Args:
    on_step: Is given the lines of metrics.jsonl after each step, to draw them for instance.

  Returns:
    The logs of `train` and `eval`. The `lines` of each are those of its file.
  """
  config = checked(config)
  with hosts.joined(config.hosts) as team, contextlib.ExitStack() as stack:
    folder = Workdir(workdir)
    if team.is_first:
      stack.enter_context(folder.held())
    run = Run.open(config, folder, team)
    # Not closed after an error on one of several hosts: that would wait for the others.
    checkpoints = Checkpoints(folder.path, config.checkpoint.keep)
    if team.is_alone:
      stack.enter_context(checkpoints)
    state = run.state(checkpoints)
    logs = {
      split: Log(folder.path, split, checkpoints.newest, team.is_first)
      for split in ("train", "eval")
    }
    for log in logs.values():
      stack.callback(log.wait)
    with team.deferring_signals(), logging_redirect_tqdm([logging.getLogger("gear_jax")]):
      stop = _steps(run, state, checkpoints, logs, team, on_step)
      checkpoints.wait()
  if stop:
    _log.warning("Stopped at step %d. The same command resumes.", checkpoints.newest)
    raise KeyboardInterrupt if stop == signal.SIGINT else SystemExit(128 + stop)
  return logs


def _steps(
  run: Run,
  state: State,
  checkpoints: Checkpoints,
  logs: dict[str, Log],
  team: hosts.Hosts,
  on_step: Watcher | None,
) -> int:
  """Runs the steps that are left. Gives the signal that cut them short, or 0."""
  config, first, last = run.config, checkpoints.newest, run.config.train.steps

  def is_due(step: int, every: int) -> bool:
    return step in (0, last) or (every > 0 and step % every == 0)

  def evaluate(step: int) -> None:
    if "eval" in run.datasets and is_due(step, config.eval.every) and not logs["eval"].has(step):
      draws = run.datasets["eval"].in_order()
      _log.info("Evaluating on %d held-out problems.", len(draws))
      # Always the draws of step 0, so that two evaluations differ by the weights alone.
      sampled = run.examiner.sample(state.for_sampling(), draws, step=0)
      groups = list(map(run.examiner.score, draws, sampled))
      logs["eval"].add(step, scores := rollouts.means(groups), run.examiner.records(groups))
      _log.info("Held out, step %d: %s", step, _brief(scores))

  if first:
    _log.info("%s at step %d.", "Resuming" if first < last else "The run is already", first)
  evaluate(first)
  quiet = not team.is_first or first >= last
  with tqdm.tqdm(total=last, initial=first, unit="step", disable=quiet, smoothing=0.5) as bar:
    for step in range(first + 1, last + 1):
      scores, groups = train_step(run, state, step)
      logs["train"].add(step, scores, run.roller.records(groups))
      bar.set_postfix_str(_brief(scores), refresh=False)
      bar.update()
      _watch(logs["train"].lines, config.train.prompts_per_step, last)
      if on_step:
        logs["train"].wait()
        on_step(logs["train"].lines)
      if not (stop := team.meet()):
        evaluate(step)
      # Last, so that every checkpoint has all the lines of the log before it.
      if stop or is_due(step, config.checkpoint.every):
        for log in logs.values():
          log.wait()
        checkpoints.save(step, params=state.trained, optimiser=state.moments)
      if stop:
        return stop
  return 0


def _watch(lines: list[files.Record], groups: int, last: int) -> None:
  recent, step = lines[-PATIENCE:], lines[-1]["step"]
  if lines[-1]["skipped"]:
    _log.warning("Step %d has a gradient that is not finite, and changes no weight.", step)
  if sum(line["skipped"] for line in recent) == PATIENCE:
    raise UserError(
      f"The gradient was not finite in {PATIENCE} steps up to {step}. No checkpoint holds it. "
      "Start again with a lower train.learning_rate, or with model.dtype=float32."
    )
  window = math.ceil(32 / groups)  # Fewer groups would all be wrong by chance.
  wrong = statistics.fmean(line["all_wrong"] for line in lines[-window:])
  if wrong >= 0.9 and (step in (window, last) or step % 50 == 0):
    _log.warning(
      "Nearly every group has no right answer, so there is little to learn from. Try easier "
      "problems, a stronger model, or rollout.think_budget if most completions are truncated."
    )


def _brief(scores: dict[str, float]) -> str:
  shown = "reward", "accuracy", "key_overlap", "distractor_overlap"
  return ", ".join(f"{name.partition('_')[0]} {scores[name]:.2f}" for name in shown)
