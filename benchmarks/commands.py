"""Every command, on a small input and on ten times that: python -m benchmarks.commands [NAME ...]

Each is timed whole, start-up included, in a process of its own and with an empty compilation
cache. Models have random weights and SmolLM2's tokenizer. They are small, so that time spent
outside the engine shows. The server is the tests' scripted one.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import models, report, step
from gear_jax import files, hub
from gear_jax.tokenizer import Tokenizer
from tests.backends.server import serving
from tests.data import test_importers, test_synthesis

SIZED = "--tokenizer tiny --tokens 6000:9000"
SERVED = "--model m --endpoint {url}"
TRAIN = (
  "--config default --config.model.name=tiny --config.train.steps=2 "
  "--config.data.train=wiki:people=12,count={n}0 --config.train.prompts_per_step={n} "
  "--config.rollout.max_new_tokens=40"
)
TERMS = "key_jaccard", "distractor_jaccard", "format", "self_repetition", "gain"

# {n} is 1, then 10. A command may read what an earlier one wrote.
COMMANDS = {
  "generate wiki": f"data generate wiki --count {{n}}00 {SIZED} --out wiki.jsonl",
  "generate arithmetic": f"data generate arithmetic --count {{n}}00 {SIZED} --out sums.jsonl",
  "import": f"data import hotpotqa hotpot.json {SIZED} --out hotpot.jsonl",
  "synthesize": f"data synthesize docs {SERVED} --out asked.jsonl",
  "annotate": f"data annotate qa.jsonl {SERVED} --out found.jsonl",
  "paper": f"data paper --documents docs --count {{n}}00 {SIZED} {SERVED} --out paper.jsonl",
  "mix": "data mix wiki.jsonl sums.jsonl --out mixed.jsonl",
  "check": "data check wiki.jsonl --tokenizer tiny --against sums.jsonl",
  "score": "score traces.jsonl --tokenizer tiny",
  "report": "report traces.jsonl --tokenizer tiny --out report.html",
  "eval": "eval --model tiny --data wiki.jsonl --limit {n}0 --max-new-tokens 40 --out eval",
  "eval ruler": "eval --model tiny --benchmark ruler/vt --length {n}k --limit 10 "
  "--max-new-tokens 40 --out ruler",
  "eval served": f"eval {SERVED} --data asked.jsonl --tokenizer tiny --out served",
  "plan": "plan --config default --config.model.name=deep --config.plan.chip=h100",
  **{
    f"train {name}": f"train {TRAIN} --config.train.objective={name} --workdir {name}"
    for name in ("gspo", "grpo", "dapo", "cispo", "ppo")
  },
  "train, every term": f"train {TRAIN} --workdir terms --config.reward.verifier=tiny "
  + " ".join(f"--config.reward.{name}=1" for name in TERMS),
  "sft": f"sft {TRAIN} --config.rollout.max_new_tokens=400 --workdir sft",
  "train deep": f"train {TRAIN} --config.model.name=deep --config.train.steps=1 "
  "--config.train.prompts_per_step=1 --config.rollout.group_size=2 --workdir deep-run",
  "export": "export deep-run --out exported",
  "load": "-c 'import gear_jax; gear_jax.load(\"exported\")'",
  "sample": "-c 'import gear_jax; gear_jax.load(\"tiny\").sample(range({n}000), 8, {n}00)'",
  "logprobs": "-c 'import gear_jax; "
  'gear_jax.load("tiny").logprobs(range({n}000), [range({n}00)] * 8)\'',
}


def write_inputs(folder: Path, n: int) -> None:
  narrow = {"hidden_size": 48, "intermediate_size": 128, "num_attention_heads": 3, "head_dim": 16}
  sizes = {"tiny": narrow | {"num_hidden_layers": 2}, "deep": {"num_hidden_layers": 4 * n}}
  for name, changes in sizes.items():
    models.write_random(folder / name, "SmolLM2-135M", **changes)
    for file in hub.model_folder(step.SMOLLM2).glob("tokenizer*"):
      shutil.copy(file, folder / name)
  traces = list(report.records(Tokenizer(step.SMOLLM2), 100 * n, 8000, 2000))
  files.write_records(folder / "traces.jsonl", traces)
  hotpot = test_importers.HOTPOT
  filler = [[[f"T{i}", [trace["context"][:2000]]]] for i, trace in enumerate(traces)]
  records = [
    hotpot | {"_id": str(i), "context": hotpot["context"] + more} for i, more in enumerate(filler)
  ]
  (folder / "hotpot.json").write_text(json.dumps(records))
  documents = {f"d{i}x": test_synthesis.document(f"d{i}x") for i in range(100 * n)}
  (folder / "docs").mkdir()
  for name, text in documents.items():
    (folder / "docs" / f"{name}.md").write_text(text, encoding="utf-8")
  questions = (
    {"context": text, "question": f"How many fit in {name}7?", "answer": 1007}
    for name, text in documents.items()
  )
  files.write_records(folder / "qa.jsonl", questions)


def measure(command: str, folder: Path) -> str:
  words = shlex.split(command)
  words = [sys.executable, *["-m", "gear_jax"] * (words[0] != "-c"), *words]
  with tempfile.TemporaryDirectory() as cache, open(folder / "log", "w+") as log:
    start, env = time.perf_counter(), os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
    process = subprocess.Popen(words, cwd=folder, env=env, stdout=log, stderr=log)
    _, status, usage = os.wait4(process.pid, 0)
  if status:
    return f"failed: {(folder / 'log').read_text()[-300:]}"
  return f"{time.perf_counter() - start:6.1f} s {usage.ru_maxrss * 1024 / 1e9:5.2f} GB"


def main(*names: str) -> None:
  with tempfile.TemporaryDirectory() as root, serving(test_synthesis.honest) as server:
    folders = {n: Path(root, str(n)) for n in (1, 10)}
    for n, folder in folders.items():  # Apart: a child's peak memory starts at its parent's.
      script = f"from benchmarks.commands import *; write_inputs(Path({str(folder)!r}), {n})"
      subprocess.run([sys.executable, "-c", script], check=True)
    for name, command in COMMANDS.items():
      if re.match("|".join(names), name):
        sizes = (measure(command.format(n=n, url=server.url), at) for n, at in folders.items())
        print(f"{name:20}", *sizes, sep="  ", flush=True)
        server.seen.clear()


if __name__ == "__main__":
  main(*sys.argv[1:])
