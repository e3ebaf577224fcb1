"""Choosing the traces that the page shows, within its size."""

import dataclasses
import itertools
import json
import random
from collections.abc import Iterator, Sequence

from jinja2.utils import htmlsafe_json_dumps

from gear_jax.data.problems import Problem
from gear_jax.evaluation import copying, intervals
from gear_jax.files import Record
from gear_jax.report import marks
from gear_jax.report.runs import Run
from gear_jax.threads import in_threads

MAX_BYTES = 15_000_000  # With the figures, a page stays under 20 MB and goes by e-mail.

_Pick = tuple[Run, Record]
_LISTED = ("model", "id", "sample", "task", "digest", "score", "accuracy", "truncated")


def stray_copying(row: Record, n: int) -> float:
  """The distractor overlap, or the plain overlap where the evidence is not known."""
  stray = row[copying.part_field("distractor", n)]
  return row[f"overlap_{n}"] if stray is None else stray


def to_script(value: object) -> str:
  """JSON that is safe inside a `<script>` element."""
  return htmlsafe_json_dumps(value, json.dumps, ensure_ascii=False, separators=(",", ":"))


@dataclasses.dataclass
class Shown:
  """The viewer's data. Traces name their prompt, so that a shared one is stored once."""

  n: int
  prompts: list[Record] = dataclasses.field(default_factory=list)
  traces: list[Record] = dataclasses.field(default_factory=list)


def select(runs: Sequence[Run], n: int, limit: int) -> Shown:
  sets = list(_sets_to_compare(runs, n, limit))
  picks = list(itertools.chain(*sets))
  problems: dict[tuple[Run, int], Problem] = {}
  for run in runs:
    lines = {row["problem"] for owner, row in picks if owner is run}
    read = itertools.islice(enumerate(run.problems()), max(lines, default=-1) + 1)
    problems |= {(run, line): problem for line, problem in read if line in lines}

  def marked(members: list[_Pick]) -> tuple[list[Record], list[Record]]:
    chosen = [(run, row, problems[run, row["problem"]]) for run, row in members]
    prompts = [_prompt(run, problem) for run, _, problem in chosen]
    return prompts, [_trace(*member, n) for member in chosen]

  shown, room = Shown(n), MAX_BYTES
  for prompts, traces in in_threads(marked, sets):
    new = [p for i, p in enumerate(prompts) if p not in shown.prompts and p not in prompts[:i]]
    if (size := len(to_script([*new, *traces]).encode())) > room:
      if shown.traces:
        break
      continue
    room -= size
    shown.prompts += new
    for trace, prompt in zip(traces, prompts, strict=True):
      shown.traces.append(trace | {"prompt": shown.prompts.index(prompt)})
  return shown


def _sets_to_compare(runs: Sequence[Run], n: int, limit: int) -> Iterator[list[_Pick]]:
  """In turn each run's worst copier, its worst repeater and a trace at random.

  Each comes with a trace of the same problem from every other run that has one.
  """
  rankings = [
    [(run, row) for row in ranking]
    for run in runs
    for ranking in (
      sorted(run.rows, key=lambda row: -stray_copying(row, n)),
      sorted(run.rows, key=lambda row: -row["self_repetition"]),
      random.Random(0).sample(run.rows, len(run.rows)),
    )
  ]
  by_digest = {run: intervals.group_by(run.rows, "digest") for run in runs}
  taken: set[int] = set()
  for run, row in filter(None, itertools.chain(*itertools.zip_longest(*rankings))):
    if id(row) in taken:
      continue
    members = [(run, row)]
    for other in runs:
      same = by_digest[other].get(row["digest"], [])
      if other is not run and same and not taken.intersection(map(id, same)):
        members.append((other, same[0]))
    if not (members := members[: limit - len(taken)]):
      return
    taken.update(id(row) for _, row in members)
    yield members


def _prompt(run: Run, problem: Problem) -> Record:
  message, start = run.builder.message(problem)
  evidence = [[start + a, start + b] for a, b in problem.evidence]
  return {"text": message, "evidence": evidence, "answers": problem.answers}


def _trace(run: Run, row: Record, problem: Problem, n: int) -> Record:
  builder, completion = run.builder, copying.completion_of(row)
  _, span_Px2 = builder.tokenizer.encode_chat(builder.message(problem)[0], builder.thinking)
  trace_R = copying.trace_of(row, builder.tokenizer).trace_R
  text, found = marks.mark(builder.build(problem), span_Px2, trace_R, builder.tokenizer)
  return {key: row.get(key) for key in _LISTED} | {
    "tokens": row["think_tokens"],
    "length": row["prompt_tokens"],
    "copied": row[f"overlap_{n}"],
    "key": row[copying.part_field("key", n)],
    "distractor": row[copying.part_field("distractor", n)],
    "stray": stray_copying(row, n),
    "repeated": row["self_repetition"],
    "text": text,
    "marks": found,
    "response": completion.response if completion.delimited else completion.text[len(text) :],
  }
