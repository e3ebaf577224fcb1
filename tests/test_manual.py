"""The manual's commands, run at a tiny size on the files that each page supposes."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks import models
from gear_jax import cli, sweep
from gear_jax.config import load_config
from gear_jax.data.problems import read_problems
from tests import runs
from tests.backends.server import serving
from tests.data import test_importers, test_synthesis
from tests.evaluation import hub
from tests.evaluation.commands import gear, read, write
from tests.report import samples
from tests.test_docs import commands, text_of

pytestmark = pytest.mark.slow

# What is added to each kind of command, to make it small. The last of two options counts.
TINY = {
  "data generate": "--count 4 --tokens 1500:1800",
  "data import": "--tokens 100:300",
  "data synthesize": "--tokens 5000:8000",
  "data paper": "--tokens 5000:8000 --count 16",
  "train": "--config.model.name={model} --config.model.dtype=float32 --config.train.steps=1 "
  "--config.train.prompts_per_step=2 --config.rollout.max_new_tokens=8",
  "eval": "--max-new-tokens 8 --limit 1",
  "eval .* ruler ": "--benchmark ruler/niah_single_1,ruler/vt --length 2k",
}


def page(name):
  return list(commands(runs.ROOT / name))


@pytest.fixture
def run(model_folder, tmp_path, monkeypatch):
  """Runs commands in an empty folder, and gives what each printed."""
  monkeypatch.chdir(tmp_path)
  model = model_folder("qwen3")

  def small(command, url):
    command = re.sub(r"Qwen/[\w.-]+|\$M", model, command).replace("http://localhost:8000/v1", url)
    added = [words.format(model=model) for kind, words in TINY.items() if re.match(kind, command)]
    return gear(*shlex.split(" ".join([command, *added])))

  return lambda commands, url="": [small(command, url) for command in commands]


def test_the_readme_leads_from_nothing_to_a_report(run):
  run(page("README.md"))
  assert runs.saved_steps("runs/mine") == [1]
  assert "niah_single_1" in text_of(Path("report.html"))


def test_the_training_page_leads_to_an_exported_model(run):
  runs.write_problems("mine.jsonl")
  runs.write_problems("held-out.jsonl", 1)
  run(page("docs/training.md"))
  assert [line["step"] for line in runs.lines("runs/mine", "eval.jsonl")] == [0, 1]
  assert Path("my-model/model.safetensors").exists()


def test_the_data_page_writes_every_file_that_it_names(run):
  for name, count in ("a", 6), ("b", 2), ("train", 3), ("held-out", 1):
    runs.write_problems(f"{name}.jsonl", count)
  Path("hotpot_train_v1.1.json").write_text(json.dumps([test_importers.HOTPOT]))
  question = {"question": "How many fit in a23?", "answer": 1023}
  write("qa.jsonl", [question | {"context": test_synthesis.document("a")}])
  test_synthesis.write_folder("abcdef")
  shutil.copytree("docs", "redpajama")
  with serving(test_synthesis.honest) as server:
    run(page("docs/data.md"), server.url)
  written = re.findall(r"--out (\S+)", "\n".join(page("docs/data.md")))
  assert [len(list(read_problems(path))) for path in written] == [4, 4, 8, 1, 6, 1, 16]


def test_the_diagnosis_page_makes_its_reports(run):
  *reports, generate, evaluate, by_length = page("docs/diagnosis.md")
  run(line.replace("$n", n) for n in ("512", "1024", "2048") for line in (generate, evaluate))
  run([by_length])
  assert "SmolLM2" in text_of(Path("report.html"))

  for name in "mine", "base", "gspo", "gear":
    shutil.copytree("evals/512", f"evals/{name}")
  run(["train --config default --config.data.train=data/512.jsonl --workdir runs/gear"])
  write("traces.jsonl", [samples.trace(i, right=i % 2) for i in range(4)])
  run(reports)
  shown = {"table": "gspo", "training": "gear, step", "traces": "Fowey"}
  assert all(words in text_of(Path(f"{name}.html")) for name, words in shown.items())


def test_the_evaluation_page_scores_a_workdir_a_model_on_a_mesh_and_saved_replies(run):
  own = [line for line in page("docs/evaluation.md") if not re.search(r"longbench|\$SETS", line)]
  problems = runs.write_problems("problems.jsonl")
  run([f"train --config default --config.data.train={problems} --workdir runs/gear"])
  example = re.search(
    r'^\{"context".*"completion".*', text_of(runs.ROOT / "docs/evaluation.md"), re.M
  )
  Path("replies.jsonl").write_text(example[0])
  write("predictions.jsonl", [{"answer": "71432", "completion": "The key is 71432."}])
  *_, scores, benchmark = run(own)
  assert len(read("evals/mine/results.jsonl")) == 4
  assert len(read("evals/ruler/results.jsonl")) == 2
  assert json.loads(scores)["accuracy"] == json.loads(benchmark)["score"] == 1


def test_the_evaluation_page_runs_the_hubs_benchmarks(run, monkeypatch):
  hub.install(monkeypatch)
  write("pages.jsonl", [{"url": "u0", "text": "Bo rows."}])
  text = text_of(runs.ROOT / "docs/evaluation.md")
  sets = re.search(r"^SETS=(.*)", text, re.M)[1]
  served, *papers = (
    line for line in page("docs/evaluation.md") if re.search(r"longbench|SETS", line)
  )
  on_server = "--model m --endpoint {0} --judge-endpoint {0} --tokenizer $M --length 8k"
  with serving(lambda *_: "CORRECT") as server:
    added = on_server.format(server.url)
    run([served, *(f"{line.replace('$SETS', sets)} {added}" for line in papers)], server.url)

  def families(name):
    return {row["source"].partition("/")[0] for row in read(f"evals/{name}/problems.jsonl.gz")}

  assert families("served") == {"longbench-v2", "graphwalks"}
  assert families("32k") == set(sets.split(","))
  assert families("128k") == {*sets.split(","), "aa-lcr"}
  assert len(read("evals/128k/results.jsonl")) == 13 + 4  # RULER has 13 tasks.


def test_the_methods_page_sweeps_the_papers_arms(model_folder, run, monkeypatch):
  hub.install(monkeypatch)
  runs.write_problems("data/paper.jsonl")

  def small_job(*words):  # In this process, so that programs are compiled once.
    small = "--benchmark ruler/vt,longbench-v2 --length 2k --limit 1" * (words[0] == "eval")
    gear(*words, *small.split())

  monkeypatch.setattr(sweep, "_gear", small_job)
  sizes = "--config.mesh.context=1 --config.mesh.tensor=2 --config.eval.samples=1 --seeds 0"
  (command,) = page("docs/methods.md")
  run([f"{command} {TINY['train'].format(model=model_folder('qwen3'))} {sizes}"])
  rows = csv.DictReader(text_of(Path("sweeps/table1/seeds.csv")).splitlines())
  arms = "gspo", "base", "grounding", "gear"
  assert [(r["arm"], r["evaluation"]) for r in rows] == [
    (a, e) for a in arms for e in ("32k", "128k")
  ]


def test_the_scale_page_plans_for_chips_that_are_not_there(tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  for name in "Qwen3.5-9B", "Qwen3-4B":  # Folders take the place of the hub's names.
    models.write_config(Path("Qwen", name), name)
  pod, gpus = (gear(*line.split()) for line in page("docs/scale.md") if line.startswith("plan"))
  assert "on 8 x v5p" in pod and "It fits" in pod
  assert "on 4 x h100" in gpus and "It fits" in gpus


@pytest.mark.parametrize("script", ["tpu_pod.sh", "slurm.sh"])
def test_a_launch_script_hands_its_arguments_to_each_host(script, tmp_path, monkeypatch):
  """The cluster's own programs are stand-ins, which run the host's part here."""
  stand_ins = {
    "gcloud": 'exec bash -c "${@: -1}"',
    "sbatch": 'shift; exec bash "$@"',
    "srun": 'shift; exec "$@"',
    "python": 'printf "%s\\n" "$@"',
    "pip": "",
  }
  (programs := tmp_path / "gear-jax/.venv/bin").mkdir(parents=True)
  for name, body in stand_ins.items():
    (programs / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
    (programs / name).chmod(0o755)
  monkeypatch.chdir(runs.ROOT)
  line = re.search(f"^.*launch/{script}.*", text_of(Path("docs/scale.md")), re.M)[0]
  prompt = "{context} it's $HOME; {question}"
  command = [*line.split(), f"--config.data.prompt={prompt}"]
  env = os.environ | {"HOME": str(tmp_path), "PATH": f"{programs}:{os.environ['PATH']}"}
  launcher, *words = subprocess.check_output(command, env=env, text=True).splitlines()
  args = cli.parse(["train", *words])
  config = load_config(args.config, args.overrides)
  assert (launcher, config.hosts.detect, config.data.prompt) == ("launch/train.py", True, prompt)
