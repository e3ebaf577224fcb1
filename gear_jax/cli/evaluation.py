"""`gear eval`, `gear score`, `gear report` and `gear urls`."""

import argparse
import logging
import math
import os
import sys
from typing import TYPE_CHECKING

from gear_jax import extras
from gear_jax.cli import models
from gear_jax.errors import UserError

if TYPE_CHECKING:
  from gear_jax.evaluation.grading import Judge

_BENCHMARKS = (
  "ruler, longbench-v2, browsecomp-lc, graphwalks, aa-lcr, infinitebench, hotpotqa, 2wiki or "
  "musique; a task as in infinitebench/passkey; several with commas between"
)
_MATERIAL = {
  "essays": "RULER's prose: a text file, or records with `text`",
  "squad": "SQuAD, for ruler/qa_1",
  "hotpotqa": "HotpotQA, for ruler/qa_2",
  "documents": "AA-LCR's zip of texts",
  "pages": "BrowseComp-LC's pages: records with `url` and `text`",
}
_NO_THINKING = "the completions were made with thinking off"

log = logging.getLogger(__name__)


def register(commands: argparse._SubParsersAction) -> None:
  _register_eval(commands.add_parser("eval", help="run a model on problems or a benchmark"))
  _register_score(commands.add_parser("score", help="score completions made elsewhere"))
  _register_report(commands.add_parser("report", help="show what models copy, as one HTML page"))
  urls = commands.add_parser("urls", help="list the pages that BrowseComp-LC needs")
  urls.add_argument("--data", help="the benchmark's file (default: from the hub)")
  urls.set_defaults(run=_urls)


def _register_eval(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  add("--out", required=True, metavar="DIR", help="for the results; a run there is resumed")
  add("--benchmark", help=_BENCHMARKS)
  add("--data", help="problems; or the benchmark's own file or folder, in place of the hub's")
  add("--tokenizer", help=f"for a model on a server: {models.NAME}")
  add("--length", type=_length, help="the most tokens in a prompt, such as 32k")
  add("--cut", action="store_true", help="cut longer contexts in the middle, not leave them out")
  add("--limit", type=models.positive, help="take only the first problems of each task")
  add("--prompt", metavar="FILE", help="a template with {context} and {question}")
  models.add_arguments(parser)
  add = parser.add_argument_group("sampling").add_argument
  add("--samples", type=models.positive, default=1, help="replies to each problem (default: 1)")
  add("--max-new-tokens", type=models.positive, default=16384, help="(default: 16384)")
  add("--temperature", type=float, default=1.0, help="(default: 1; 0 is greedy)")
  add("--top-p", type=float, default=1.0)
  add("--top-k", type=models.positive, default=0)
  add("--seed", type=int, default=0, help="of the samples, and of problems that are generated")
  add("--no-thinking", action="store_true", help="switch thinking off in the chat template")
  _add_judge(parser)
  group = parser.add_argument_group("files that some benchmarks need")
  for name, meaning in _MATERIAL.items():
    group.add_argument(f"--{name}", metavar="FILE", help=meaning)
  parser.set_defaults(run=_eval)


def _register_score(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  add("file", help="JSON Lines: problems, or a benchmark's records, with a completion each")
  add("--tokenizer", help=f"{models.NAME}; a benchmark's score needs none")
  add("--benchmark", help=_BENCHMARKS)
  add("--alpha", type=float, default=0.1, help="weight of the key overlap")
  add("--beta", type=float, default=0.3, help="weight of the distractor overlap")
  add("-n", "--n", type=int, default=3, help="tokens in an n-gram")
  add("--whole-prompt", action="store_true", help="count question and template as distractor")
  add("--no-thinking", action="store_true", help=_NO_THINKING)
  _add_judge(parser)
  # The judge is called with the defaults that `gear eval` has.
  settings = argparse.ArgumentParser()
  models.add_arguments(settings, required=False)
  parser.set_defaults(run=_score, **vars(settings.parse_args([])))


def _register_report(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  add("inputs", nargs="+", metavar="[NAME=]PATH", help="evaluations, workdirs or files of traces")
  add("--out", required=True, metavar="FILE", help="the page to write")
  add("--tokenizer", help=f"for traces that have none: {models.NAME}")
  add("--benchmark", help="the benchmark in whose layout the files of traces are")
  add("--no-thinking", action="store_true", help=_NO_THINKING)
  add("-n", "--n", type=int, choices=(3, 10), help="tokens in a window (10; 3 for short traces)")
  add("--baseline", metavar="NAME", help="the model to compare the others with (default: first)")
  add("--traces", type=int, default=200, help="the most traces to show (default: 200)")
  add("--save", metavar="DIR", help="also write figures as PDF and SVG, and tables as CSV")
  add("--force", action="store_true", help="write over whatever --out and --save hold")
  parser.set_defaults(run=_report)


def _add_judge(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument_group("the judge of AA-LCR and BrowseComp-LC").add_argument
  add("--judge", dest="judge_model", metavar="MODEL", help="run here, or on --judge-endpoint")
  add("--judge-endpoint", metavar="URL")
  add("--judge-api", choices=["openai", "anthropic"])
  add("--judge-prompt", metavar="FILE", help="a template with {question}, {answer} and {response}")


def _eval(args: argparse.Namespace) -> None:
  from gear_jax.backends.messages import Request
  from gear_jax.evaluation import folder, run, summary

  local = args.endpoint is None and args.api is None
  for mistaken, remedy in (
    (not (args.data or args.benchmark), "Nothing to evaluate. Give --data or --benchmark."),
    (local and args.tokenizer, "A model run here has its own tokenizer. Leave --tokenizer out."),
    (args.cut and not args.length, "--cut needs a length to cut to. Add --length."),
    (not 0 <= args.temperature < math.inf, "--temperature must be at least 0."),
    (not 0 < args.top_p <= 1, "--top-p must be above 0, and at most 1."),
  ):
    if mistaken:
      raise UserError(remedy)
  sampling = {
    key: getattr(args, key) for key in ("max_new_tokens", "temperature", "top_p", "top_k")
  }
  evaluation = run.Evaluation(
    args.model,
    Request("", args.samples, seed=args.seed, thinking=not args.no_thinking, **sampling),
    args.benchmark,
    args.data,
    args.model if local else args.tokenizer,
    args.length,
    args.cut,
    args.limit,
    args.prompt and _read(args.prompt),
    {name: getattr(args, name) for name in _MATERIAL if getattr(args, name)},
  )
  judge = _judge(args, os.path.join(args.out, "verdicts.sqlite"))
  results = summary.summarise(evaluation.run(models.open_backend(args), args.out, judge))
  folder.Folder(args.out).write_json("summary.json", results)
  print(summary.table(results))
  if any(line["failed"] for line in results.values()):
    log.warning("Failed requests are in no score. The same command tries them again.")
  more = "" if evaluation.tokenizer else " --tokenizer NAME"
  log.info("To see what it copies: gear report %s%s --out report.html", args.out, more)


def _score(args: argparse.Namespace) -> None:
  from gear_jax import files
  from gear_jax.data.prompts import PromptBuilder
  from gear_jax.evaluation import replies, tasks
  from gear_jax.rewards import gear, records
  from gear_jax.tokenizer import Tokenizer

  if args.n < 1 or not all(0 <= weight < math.inf for weight in (args.alpha, args.beta)):
    raise UserError("--n must be at least 1, and --alpha and --beta at least 0.")
  reward = gear.Gear(args.alpha, args.beta, args.n)
  wording = tasks.Wording if args.benchmark else PromptBuilder
  builder = args.tokenizer and wording(
    Tokenizer(args.tokenizer), thinking=not args.no_thinking, whole_prompt=args.whole_prompt
  )
  if args.benchmark:
    judge = _judge(args, f"{args.file}.verdicts.sqlite")
    results = iter(replies.score(args.file, args.benchmark, builder, reward, judge))
  elif builder:
    results = records.score_file(args.file, builder, reward)
  else:
    raise UserError("Overlaps are counted in tokens. Name a tokenizer with --tokenizer.")
  for scores in results:
    sys.stdout.write(files.json_line(scores))


def _report(args: argparse.Namespace) -> None:
  extras.need("matplotlib", "report")
  from gear_jax.report import page, runs

  page.check_targets(args.out, args.save, args.force)
  inputs = runs.Inputs(args.tokenizer, args.benchmark, not args.no_thinking).read(args.inputs)
  if args.baseline:
    inputs.put_first(args.baseline)
  print(page.write(inputs, args.out, args.save, args.n, max(args.traces, 0)))


def _urls(args: argparse.Namespace) -> None:
  from gear_jax.evaluation import benchmarks, documents

  records = benchmarks.records(documents.BROWSECOMP, args.data)
  urls = {url: None for where, record in records for url in documents.page_urls(record, where)}
  print(*urls, sep="\n")


def _judge(args: argparse.Namespace, store: str) -> "Judge | None":
  from gear_jax.evaluation import grading

  if not args.judge_model:
    return None
  template = _read(args.judge_prompt) if args.judge_prompt else grading.JUDGE_PROMPT
  return grading.Judge(models.open_backend(args, "judge_"), store, template)


def _read(path: str) -> str:
  from gear_jax.data import tables

  with tables.open_text(path) as file:
    if text := file.read().strip():  # An editor's last newline is no part of a prompt.
      return text
  raise UserError(f"{path} is empty. Write the template there.")


def _length(text: str) -> int:
  digits = text.lower().removesuffix("k")
  return models.positive(digits) * (1024 if digits != text.lower() else 1)
