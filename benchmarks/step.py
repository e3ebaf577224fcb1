"""A whole GSPO step (sample, score, update) beside TRL's and Tunix's, in one run.

    python -m benchmarks.step [SHAPE ...] [--alone] [--tunix-python PYTHON] [--config.KEY=VALUE ...]

A shape is a name below, or MODEL:LAYERS:PROMPTSxTOKENS:COMPLETIONSxTOKENS for random weights.
Each trainer runs in a process of its own, with every completion forced to the same length. The
first step compiles, and is left out of the median.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import models
from gear_jax import files, hub
from gear_jax.data.problems import Problem
from gear_jax.data.prompts import PromptBuilder
from gear_jax.model import runtime
from gear_jax.tokenizer import Tokenizer

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Shape(NamedTuple):
  model: str
  changes: dict
  prompts: int
  prompt_tokens: int
  completions: int
  completion_tokens: int


SMALL_HYBRID = {
  "num_hidden_layers": 4,
  "vocab_size": 2048,
  "hidden_size": 128,
  "intermediate_size": 256,
  "num_attention_heads": 2,
  "num_key_value_heads": 1,
  "linear_num_key_heads": 2,
  "linear_num_value_heads": 2,
} | dict.fromkeys(["head_dim", "linear_key_head_dim", "linear_value_head_dim"], 32)

SHAPES = {
  "short": Shape(SMOLLM2, {}, 2, 256, 8, 32),
  "standard": Shape(SMOLLM2, {}, 1, 1024, 8, 128),
  "long": Shape("SmolLM2-135M", {"num_hidden_layers": 4}, 1, 8192, 8, 512),
  "hybrid": Shape("Qwen3.5-0.8B", {"num_hidden_layers": 4, "vocab_size": 32768}, 1, 2048, 8, 256),
  "half-paper": Shape("Qwen3.5-0.8B", SMALL_HYBRID, 1, 16384, 8, 8192),
  "paper": Shape("Qwen3.5-0.8B", SMALL_HYBRID, 1, 32768, 8, 16384),
}


def parse_shape(text: str) -> Shape:
  if text in SHAPES:
    return SHAPES[text]
  model, layers, *sizes = text.replace("x", ":").split(":")
  return Shape(model, {"num_hidden_layers": int(layers)}, *map(int, sizes))


def prepare(shape: Shape, folder: Path, steps: int) -> dict:
  """The model, and problems whose prompts have exactly the shape's length."""
  model, words = shape.model, ["the", "cat", "dog", "is", "red", "big", "and", "runs", "home"]
  if model in models.SIZES:
    model = str(models.write_random(folder / "model", model, **shape.changes))
    words = [f"w{i}" for i in range(100, 1000)]
  builder, rng = PromptBuilder(Tokenizer(model)), random.Random(0)

  def problem(count: int) -> Problem:
    return Problem("p", " ".join(rng.choices(words, k=count)), "Who?", ("cat",), ((0, 40),))

  frame = len(builder.build(problem(20)).ids_P) - 20
  problems = [problem(shape.prompt_tokens - frame) for _ in range(shape.prompts * steps)]
  prompts = [builder.build(p).ids_P for p in problems]
  assert set(map(len, prompts)) == {shape.prompt_tokens}
  files.write_records(folder / "problems.jsonl", (p.to_record() for p in problems))
  (texts := folder / "texts.json").write_text(json.dumps([*map(builder.tokenizer.decode, prompts)]))
  job = {"model": str(hub.model_folder(model, weights=True)), "folder": str(folder)}
  return (
    shape._asdict() | job | {"texts": str(texts), "native_bfloat16": runtime.cpu_has_bfloat16()}
  )


def measure(module: str, job: dict, python: str = sys.executable) -> dict | None:
  """The compilation cache is the job's own, so its first run is cold."""
  command = [python, "-m", f"benchmarks.{module}", json.dumps(job | {"launched": time.time()})]
  env = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{job['folder']}/cache"}
  done = subprocess.run(command, capture_output=True, text=True, env=env)
  if done.returncode:
    last = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
    why = "killed, as for want of memory" if done.returncode == -9 else last
    print(f"  {module} cannot run this shape with {job.get('changes', {})}: {why}", flush=True)
    return None
  result = json.loads(done.stdout.splitlines()[-1])
  return result | medians(result["steps"])


def medians(steps: list[dict]) -> dict:
  first, *rest = steps
  times = {name: statistics.median(step[name] for step in rest or [first]) for name in first}
  return times | {"first": first["step"]}


def summary(ours: dict) -> str:
  phases = ", ".join(f"{p} {ours[p]:.2f}" for p in ("prefill", "decode", "reward", "update"))
  return f"{ours['step']:7.2f} s {ours['memory'] / 1e9:5.1f} GB  ({phases})"


def start_up(ours: dict, step: float) -> str:
  compiling = max(ours["first"] - step, 0)
  return f"loading takes {ours['loading']:.0f} s and compiling {compiling:.0f} s"


def main() -> None:
  parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawTextHelpFormatter
  )
  parser.add_argument("shapes", nargs="*", default=["standard"])
  parser.add_argument("--steps", type=int, default=5, help="of ours, the first included")
  parser.add_argument("--peer-steps", type=int, default=2)
  parser.add_argument(
    "--uneven", action="store_true", help="also time the same mean length, with one 4 times as long"
  )
  parser.add_argument("--warm", action="store_true", help="also start again, with the cache")
  parser.add_argument("--profile", action="store_true", help="on a CPU, split our time by kind")
  parser.add_argument("--alone", action="store_true", help="leave TRL out")
  parser.add_argument("--tunix-python", help="of an environment that has google-tunix")
  parser.add_argument("--tunix", action="append", type=json.loads, help="its changes, as JSON")
  parser.add_argument("--trl", action="append", type=json.loads, help="GRPOConfig changes, as JSON")
  args, overrides = parser.parse_known_args()

  for name in args.shapes:
    shape = parse_shape(name)
    print(f"{name}: {shape.model}", shape.changes or "", "{} x {} + {} x {}".format(*shape[2:]))
    with tempfile.TemporaryDirectory() as folder:
      job = prepare(shape, Path(folder), max(args.steps, args.peer_steps, 2))
      job |= {"steps": args.steps, "overrides": overrides, "profile": False}
      if ours := measure("step_gear", job | {"profile": args.profile}):
        print(f"  gear-jax {summary(ours)}")
        print(
          f"    on {ours['device']}; {start_up(ours, ours['step'])}; the update runs at "
          f"{ours['flops'] / ours['update'] / ours['peak']:.0%} of the measured matmul peak of "
          f"{ours['peak'] / 1e12:.2f} TFLOP/s, keeping {ours['keep']}",
          flush=True,
        )
      for program in ("prefill", "decode", "batch_gradient") if ours and args.profile else ():
        shares = ours["shares"][f"jit_{program}"].items()
        print(f"    {program}:", ", ".join(f"{share:.0%} {kind}" for kind, share in shares))
      if ours and args.warm and (warm := measure("step_gear", job | {"steps": 1})):
        print(f"    with a warm cache, {start_up(warm, ours['step'])}")
      if ours and args.uneven and (even := measure("step_gear", job | {"uneven": True})):
        uneven = even | medians(even["uneven"])
        ratio = uneven["step"] / even["step"]
        print(f"  uneven   {summary(uneven)}: {ratio:.2f} times the even steps between them")
      peers = [] if args.alone else [("TRL", sys.executable, c) for c in args.trl or [{}]]
      if args.tunix_python:
        peers += [("Tunix", args.tunix_python, changes) for changes in args.tunix or [{}]]
      for name, python, changes in peers:
        steps = max(args.peer_steps, 2 * (name == "Tunix"))  # Its first step compiles.
        own = job | {"steps": steps, "changes": changes}
        if (peer := measure(f"step_{name.lower()}", own, python)) and ours:
          print(
            f"  {name:8} {peer['step']:7.2f} s {peer['memory'] / 1e9:5.1f} GB  {changes or ''} "
            f"gear-jax is {peer['step'] / ours['step']:.1f} times as fast, "
            f"in {ours['memory'] / peer['memory']:.0%} of the memory",
            flush=True,
          )


if __name__ == "__main__":
  main()
