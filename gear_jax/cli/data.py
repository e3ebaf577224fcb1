"""`gear data`: making and checking problems."""

import argparse
import contextlib
import itertools
import json
import logging
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from gear_jax.cli import models
from gear_jax.cli.models import positive
from gear_jax.errors import UserError

if TYPE_CHECKING:
  from gear_jax.data.funnel import Funnel
  from gear_jax.data.layout import Sizer
  from gear_jax.data.output import Output
  from gear_jax.data.writer import Writer

Parser = argparse.ArgumentParser

_DOCUMENTS = "files or folders: text, Markdown, JSON Lines, Parquet, RedPajama-v2 shards"
_log = logging.getLogger(__name__)


def register(commands: argparse._SubParsersAction) -> None:
  data = commands.add_parser("data", help="make, import, mix and check problems")
  actions = data.add_subparsers(required=True, metavar="ACTION")
  _register_generate(actions)

  parser = _writing(actions, "import", _import, "convert a public set")
  parser.add_argument("set", choices=["hotpotqa", "2wiki", "musique", "docqa"])
  parser.add_argument("files", nargs="+", help="JSON arrays, JSON Lines or Parquet")
  parser.add_argument("--count", type=positive, help="stop after this many problems")
  _add_length(parser)

  parser = _writing(actions, "synthesize", _synthesize, "have a model ask about your documents")
  parser.add_argument("documents", nargs="+", help=_DOCUMENTS)
  parser.add_argument("--count", type=positive, help="stop after this many problems")
  _add_length(parser)
  _add_synthesis(parser)
  _add_writer(parser)

  parser = _writing(actions, "annotate", _annotate, "have a model find your questions' evidence")
  parser.add_argument("file", help="records with context, question and answer")
  parser.add_argument("--window", type=positive, default=100_000, help="characters in a request")
  parser.add_argument("--seed", type=int, default=0)
  _add_writer(parser)

  parser = _writing(actions, "mix", _mix, "join files or recipes, optionally by weight")
  parser.add_argument("sources", nargs="+", help="a.jsonl b.jsonl, or '3*a.jsonl' '1*b.jsonl'")

  parser = _writing(actions, "paper", _paper, "make the GEAR paper's training mix")
  parser.add_argument("--documents", nargs="+", help=_DOCUMENTS)
  parser.add_argument("--no-documents", action="store_true", help="the two generated parts alone")
  parser.add_argument("--count", type=positive, default=3200, help="of the whole mix")
  _add_length(parser, "16000:32000")
  _add_synthesis(parser)
  _add_writer(parser, required=False)

  parser = actions.add_parser("check", help="validate and describe a file of problems")
  parser.add_argument("file")
  parser.add_argument("--tokenizer", help=f"{models.NAME}; without it, words are counted")
  parser.add_argument("--against", metavar="FILE", help="evaluation problems to look for")
  parser.add_argument("-n", "--n", type=positive, default=3, help="tokens in an n-gram")
  parser.add_argument("--json", action="store_true", help="print one JSON object")
  parser.set_defaults(run=_check)


def _register_generate(actions: argparse._SubParsersAction) -> None:
  generate = actions.add_parser("generate", help="make synthetic problems")
  kinds = generate.add_subparsers(required=True, dest="generator")
  arithmetic = _writing(kinds, "arithmetic", _generate, "word problems, after GSM-Infinite")
  arithmetic.add_argument("--ops", metavar="LOW:HIGH", help="operations (default: 10:20)")
  arithmetic.add_argument("--mode", help="forward or reverse (default: both)")
  arithmetic.add_argument("--theme", help="harbours, orchards, depots or towns (default: all)")
  wiki = _writing(kinds, "wiki", _generate, "chains of facts about people, after PhantomWiki")
  wiki.add_argument("--hops", metavar="LOW:HIGH", help="look-ups in a question (default: 2:5)")
  wiki.add_argument("--people", type=positive, help="the world's size, instead of --tokens")
  wiki.add_argument("--families", action=argparse.BooleanOptionalAction)
  wiki.add_argument("--ask", help="who, count, birth, occupation or hobby (default: all)")
  for parser in arithmetic, wiki:
    parser.add_argument("--count", type=positive, required=True)
    _add_length(parser)


def _writing(actions: argparse._SubParsersAction, name: str, run: Callable, about: str) -> Parser:
  parser = actions.add_parser(name, help=about, description=about)
  parser.add_argument("--out", required=True, metavar="FILE", help="JSON Lines, gzipped if .gz")
  parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
  parser.set_defaults(run=run)
  return parser


def _add_length(parser: Parser, default: str | None = None) -> None:
  add = parser.add_argument
  add("--tokens", metavar="LOW:HIGH", default=default, help="length of the whole prompt")
  add("--tokenizer", required=bool(default), help=f"counts --tokens: {models.NAME}")
  add("--seed", type=int, default=0)


def _add_synthesis(parser: Parser) -> None:
  add = parser.add_argument
  add("--field", help="the column that holds a document (default: raw_content, text or content)")
  add("--per-document", type=positive, default=1, help="questions to try for each document")
  add("--evidence", choices=["chunks", "quotes"], default="chunks", help="the key region")


def _add_writer(parser: Parser, required: bool = True) -> None:
  models.add_arguments(parser, required)
  parser.add_argument("--max-new-tokens", type=positive, default=2048, help="for each reply")
  parser.add_argument("--temperature", type=float, default=1.0)
  parser.add_argument("--thinking", action="store_true", help="let the model think first")
  parser.add_argument("--json-schema", action="store_true", help="have the server enforce the JSON")


def _output(args: argparse.Namespace) -> "Output":
  from gear_jax.data.output import Output

  return Output(args.out, args.overwrite, calls_model="model" in args)


def _sizer(args: argparse.Namespace) -> "Sizer | None":
  from gear_jax.data import layout
  from gear_jax.tokenizer import Tokenizer

  if args.tokens is None:
    return None
  tokens = layout.parse_range(args.tokens)
  if not args.tokenizer:
    raise UserError("--tokens needs --tokenizer: name the model that you will train.")
  return layout.Sizer(Tokenizer(args.tokenizer), tokens)


@contextlib.contextmanager
def _funnel() -> Iterator["Funnel"]:
  """Printed however the job ends: it matters most when nothing is left."""
  from gear_jax.data.funnel import Funnel

  funnel = Funnel()
  try:
    yield funnel
  finally:
    if any(stage.kept or stage.lost for stage in funnel.values()):
      print(funnel)


@contextlib.contextmanager
def _writer(args: argparse.Namespace, output: "Output") -> Iterator["Writer"]:
  from gear_jax.backends.caller import Caller
  from gear_jax.backends.endpoints import OpenAI
  from gear_jax.backends.messages import Request
  from gear_jax.data.writer import Writer

  if not 0 <= args.temperature <= 2:
    raise UserError("--temperature must lie between 0 and 2.")
  backend = models.open_backend(args)
  if args.json_schema and not isinstance(backend, OpenAI):
    raise UserError("--json-schema needs an OpenAI-compatible --endpoint. Leave it out.")
  settings = Request(
    "", 1, args.max_new_tokens, args.temperature, seed=args.seed, thinking=args.thinking
  )
  caller = Caller(backend, output.replies)
  try:
    with caller:
      yield Writer(caller, settings, args.json_schema)
  finally:
    if any(counts := [caller.counts[kind] for kind in ("new", "reused", "failed")]):
      _log.info("Replies: %d new, %d reused, %d failed. Saved in %s.", *counts, output.replies)


def _generate(args: argparse.Namespace) -> None:
  from gear_jax.data import sources

  names = sources.GENERATORS[args.generator].model_fields
  settings = {name: value for name in names if (value := getattr(args, name)) is not None}
  _output(args).write(sources.generator(args.generator, settings).problems(), args.count)


def _import(args: argparse.Namespace) -> None:
  from gear_jax.data import importers

  output = _output(args)
  with _funnel() as funnel:
    problems = importers.read(args.set, args.files, funnel, _sizer(args), args.seed)
    output.write(itertools.islice(problems, args.count), args.count)
  if args.set == "docqa":
    _log.info("DocQA-RL has no evidence. `gear data annotate` finds it.")


def _synthesize(args: argparse.Namespace) -> None:
  from gear_jax.data.synthesis import Synthesis

  output, sizer = _output(args), _sizer(args)
  with _funnel() as funnel, _writer(args, output) as model:
    synthesis = Synthesis(model, funnel, sizer, args.per_document, args.evidence, args.seed)
    output.write(synthesis.run(args.documents, args.field, args.count), args.count)


def _annotate(args: argparse.Namespace) -> None:
  from gear_jax.data import annotation

  output = _output(args)
  with _funnel() as funnel, _writer(args, output) as model:
    output.write(annotation.annotate(args.file, model, funnel, args.window))


def _mix(args: argparse.Namespace) -> None:
  from gear_jax.data import sources

  _output(args).write(sources.read(" + ".join(args.sources)))


def _paper(args: argparse.Namespace) -> None:
  from gear_jax.data import paper
  from gear_jax.data.synthesis import Synthesis

  output, mix = _output(args), paper.Mix(args.count, args.tokens, args.tokenizer, args.seed)
  if args.no_documents and not args.documents:
    output.write(mix.generated(), args.count - mix.from_documents)
    return
  if args.no_documents or not (args.documents and args.model):
    raise UserError(
      f"{mix.from_documents:,} of the mix's problems are questions that a model writes about "
      "documents. Give --documents (the paper used RedPajama-v2 shards; a folder of text will do) "
      "and --model, with --endpoint for a server: about three requests for each question tried. "
      "Or give only --no-documents for the two generated parts."
    )
  sizer = _sizer(args)
  with _funnel() as funnel, _writer(args, output) as model:
    synthesis = Synthesis(model, funnel, sizer, args.per_document, args.evidence, args.seed)
    questions = synthesis.run(args.documents, args.field, mix.from_documents)
    output.write(mix.whole(questions), args.count)


def _check(args: argparse.Namespace) -> None:
  from gear_jax.data import check, sources
  from gear_jax.data.prompts import PromptBuilder
  from gear_jax.tokenizer import Tokenizer

  builder = PromptBuilder(Tokenizer(args.tokenizer)) if args.tokenizer else None
  against = sources.read(args.against) if args.against else None
  report = check.check(args.file, builder, args.n, against)
  print(json.dumps(report) if args.json else check.describe(report))
  if report["invalid"]:
    summary = f"{args.file} has invalid records ({report['invalid']:,})."
    raise UserError("\n".join([summary, *report["errors"]]))
