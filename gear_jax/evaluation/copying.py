"""How much a trace copies, from which part of the prompt, and how much it repeats itself.

Evaluations and reports hold a *row* for each completion: a record with its text, the fields of
`describe`, and `problem`, the place of its problem in their file. `measure` adds the rest.
"""

import hashlib
import math
from collections.abc import Iterable

import numpy as np
import tqdm

from gear_jax.data.problems import Problem
from gear_jax.data.prompts import DISTRACTOR, KEY, Prompt, PromptBuilder
from gear_jax.evaluation import intervals
from gear_jax.files import Record
from gear_jax.rewards import gear, ngrams, records, traces
from gear_jax.threads import in_threads
from gear_jax.tokenizer import Tokenizer


def part_field(part: str, n: int) -> str:
  """The field of the `key` or `distractor` overlap. At n = 3 it has the name that training uses."""
  return f"{part}_overlap" if n == 3 else f"{part}_overlap_{n}"


def describe(problem: Problem) -> Record:
  """What a row says of its problem. Runs are paired by the digest, as ids may mean anything."""
  content = "\0".join([problem.context, problem.question, *problem.answers, str(problem.evidence)])
  task = problem.source or "problems"
  return {
    "id": problem.id,
    "benchmark": task.partition("/")[0],
    "task": task,
    "difficulty": problem.meta.get("difficulty"),
    "subsets": problem.meta.get("subsets", []) if "label" in problem.meta else [],
    "digest": hashlib.sha256(content.encode()).hexdigest()[:16],
  }


def completion_of(row: Record) -> records.Completion:
  return records.parse_completion(row, f"the reply to {row['id']}", row.get("opened", False))


def trace_of(row: Record, tokenizer: Tokenizer) -> traces.Reply:
  """Sampled ids are used where there are any: their text may tokenise differently."""
  if "completion_ids" in row:
    return traces.split(tokenizer, row["completion_ids"], row["opened"])
  return completion_of(row).split(tokenizer)


def measure(
  builder: PromptBuilder,
  problems: Iterable[Problem],
  rows: Iterable[Record],
  reward: gear.Gear | None = None,
) -> None:
  """Adds the measures of copying to each row. A prompt is tokenised once for all its rows.

  With `reward`, its n is used for the key and distractor overlaps, and rows get its value too.
  """
  groups = intervals.group_by(rows, "problem")

  def measure_group(line: int, problem: Problem) -> None:
    prompt = builder.build(problem)
    replies = [trace_of(row, builder.tokenizer) for row in groups[line]]
    scores = gear.per_reply((reward or gear.Gear()).score(prompt, replies))
    for row, reply, values in zip(groups[line], replies, scores, strict=True):
      # The row's own accuracy stands, as it may be a benchmark's.
      shaping = values.pop("reward") - values.pop("accuracy")
      if reward and row["accuracy"] is not None:
        values["reward"] = row["accuracy"] + shaping
      values |= _long_windows(prompt, reply.trace_R) | {"prompt_tokens": len(prompt.ids_P)}
      row |= {name: None if math.isnan(value) else value for name, value in values.items()}

  wanted = ((line, problem) for line, problem in enumerate(problems) if line in groups)
  done = in_threads(lambda job: measure_group(*job), wanted)
  for _ in tqdm.tqdm(done, "Measuring", len(groups), unit="problem", disable=None, leave=False):
    pass


def _long_windows(prompt: Prompt, trace_R: np.ndarray) -> dict[str, float]:
  role_W, _ = ngrams.look_up(prompt.ids_P, prompt.role_P, trace_R, ngrams.LONG)
  windows = max(len(role_W), 1)
  part = 1 / windows if prompt.has_evidence else math.nan
  return {
    "key_overlap_10": int((role_W == KEY).sum()) * part,
    "distractor_overlap_10": int((role_W == DISTRACTOR).sum()) * part,
    "self_repetition": ngrams.self_repetition(trace_R),
  }
