"""The arguments that choose a model to call, shared by the commands that call one."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from gear_jax.errors import UserError

if TYPE_CHECKING:
  from gear_jax.backends.messages import Backend

NAME = "a hub name, a folder or a workdir"


def positive(text: str) -> int:
  if not text.isdecimal() or not int(text):
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
  return int(text)


def add_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
  group = parser.add_argument_group("the model")
  add = group.add_argument
  add("--model", required=required, help="a hub name, a folder, a workdir, or a server's model")
  add("--endpoint", metavar="URL", help="a server to call; without it or --api the model runs here")
  add("--api", choices=["openai", "anthropic"], help="the server's protocol (default: openai)")
  add("--concurrency", type=positive, help="requests at once (default: 8 to a server, 4 here)")
  add("--timeout", type=float, default=1800.0, help="seconds to wait for a server's reply")
  add("--retries", type=int, default=5, help="further tries after a time-out, a 429 or a 5xx")
  add("--extra-body", type=_object, metavar="JSON", help="fields to set in a server's requests")
  add("--dtype", choices=["bfloat16", "float32"], default="bfloat16", help="of a model run here")
  add("--mesh", type=_mesh, metavar="AXIS=N,...", help="to split a model run here: tensor=4")
  add("--think-budget", type=positive, default=0, help="for a model run here: the longest trace")
  add("--think-end", default="", metavar="TEXT", help="with a budget, text that ends a trace too")


def open_backend(args: argparse.Namespace, prefix: str = "") -> "Backend":
  """The backend that the arguments name. Nothing is loaded or sent yet.

  A second model, such as a judge, has its own `model`, `endpoint` and `api` under a `prefix`.
  """
  model, url, api = (getattr(args, prefix + name, None) for name in ("model", "endpoint", "api"))
  extra = getattr(args, f"{prefix}extra_body", None)
  if not model:
    raise UserError(f"No model is named. Give --{prefix.replace('_', '-')}model.")
  budget = (0, "") if prefix else (args.think_budget, args.think_end)
  if any(budget) and not (budget[0] and url is None and api is None):
    raise UserError("--think-budget is for a model run here, and --think-end needs it.")
  if url is None and api is None:
    from gear_jax.backends.local import Local

    if extra:
      raise UserError("--extra-body is for a server. Give --endpoint too, or leave it out.")
    return Local(model, args.dtype, args.mesh, args.concurrency or 4, *budget)

  from gear_jax.backends import endpoints

  if url == "":  # An unset shell variable must not send the data to a vendor's service.
    raise UserError("--endpoint is empty. Give the server's URL.")
  if not args.timeout > 0 or args.retries < 0:
    raise UserError("--timeout must be above 0, and --retries at least 0.")
  kind = endpoints.Anthropic if api == "anthropic" else endpoints.OpenAI
  return kind(model, url, args.concurrency or 8, args.timeout, args.retries, extra)


def _object(text: str) -> dict[str, Any]:
  try:
    if isinstance(value := json.loads(text), dict):
      return value
  except ValueError:
    pass
  raise argparse.ArgumentTypeError("""write a JSON object, such as '{"min_p": 0.05}'""")


def _mesh(text: str) -> dict[str, int]:
  pairs = (pair.partition("=") for pair in text.split(","))
  return {axis.strip(): positive(size) for axis, _, size in pairs}
