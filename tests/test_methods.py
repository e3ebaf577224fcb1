"""Whole runs of the other methods, on a tiny model."""

import csv
import dataclasses
import json

import numpy as np
import pytest

import gear_jax
from gear_jax import files
from gear_jax.cli import main
from gear_jax.config import checked, load_config
from gear_jax.data.problems import Problem
from gear_jax.data.prompts import PromptBuilder
from gear_jax.errors import UserError
from gear_jax.model.pretrained import Pretrained
from gear_jax.tokenizer import Tokenizer
from gear_jax.training import loop
from gear_jax.training.run import Run
from gear_jax.training.teacher import Teacher
from tests import engine, runs, tiny

pytestmark = pytest.mark.slow

ROWERS = ["Bo", "Ann", "chess", "bees"]


def write_task(path, answers, first):
  """Whatever the number, Bo rows. `answers` are what the file says, right or wrong."""
  records = [
    {"context": f"Day {first + i}. Bo rows.", "question": "Who rows?", "answer": answer}
    | {"evidence": ["Bo rows."], "meta": {"trace": "So."}}
    for i, answer in enumerate(answers)
  ]
  files.write_records(path, records)
  return str(path)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
  folder = tmp_path_factory.mktemp("task")
  train, held_out = (write_task(folder / f"{n}.jsonl", ["Bo"] * 8, n) for n in (10, 50))
  return {"data__train": train, "data__eval": held_out, "eval__every": 0, "checkpoint__every": 0}


@pytest.fixture(scope="module")
def guesser(model_folder, tmp_path_factory):
  """A workdir in which `gear sft` has taught the format, and four answers alike."""
  folder = tmp_path_factory.mktemp("guesser")
  data = write_task(folder / "p.jsonl", ROWERS * 4, 10)
  records = [r | {"context": "Day 10. Bo rows."} for _, r in files.read_records(data)]
  files.write_records(data, records)
  settings = {"train__steps": 60, "train__learning_rate": 1e-2, "checkpoint__every": 0}
  arguments = runs.overrides(model_folder(), data, train__prompts_per_step=16, **settings)
  arguments += ["--config.train.prompts_at_once=16", "--config.rollout.max_new_tokens=16"]
  main(["sft", "--config", "default", "--workdir", str(folder / "run"), *arguments])
  return folder / "run"


def test_sft_minimises_the_mean_surprise_of_the_worked_tokens(guesser, model_folder, tokenizer):
  first, *_, last = runs.lines(guesser)
  prompt = tokenizer.encode_chat("Day 10. Bo rows. Who rows?", True)[0]
  texts = [f"<think>\nSo.\n</think>\n\nAnswer: {name}<|im_end|>" for name in ROWERS]
  reference = engine.reference(model_folder())
  logps = [
    engine.reference_logprobs(reference, prompt, tokenizer.encode(t)).detach() for t in texts
  ]
  assert first["loss"] == pytest.approx(-np.concatenate(logps).mean(), abs=1e-5)
  assert last["loss"] < 0.2


METHODS = {
  "gspo": {},
  "grpo": {"train__kl": 0.04, "train__minibatches": 2},
  "dapo": {},
  "cispo": {"train__epochs": 2},
  "ppo": {"train__kl": 0.05, "train__epochs": 2},
  "sft": {"train__imitate": "own"},
}


def configured(guesser, task, objective, **changes):
  settings = task | METHODS[objective] | {"rollout__max_new_tokens": 16, "rollout__group_size": 8}
  return runs.config(guesser, "", train__objective=objective, **settings | changes)


@pytest.mark.parametrize("objective", METHODS)
def test_each_objective_raises_held_out_accuracy(guesser, task, objective, tmp_path):
  logs = gear_jax.train(configured(guesser, task, objective, train__steps=20), tmp_path)
  before, after = (line["accuracy"] for line in logs["eval"].lines)
  assert before < 0.4 and after > before + 0.3


def test_ppo_resumes_exactly_and_exports_without_its_value_head(guesser, task, tmp_path):
  for name, steps in ("whole", 2), ("cut", 1), ("cut", 2):
    gear_jax.train(configured(guesser, task, "ppo", train__steps=steps), tmp_path / name)
  runs.assert_same_run(tmp_path / "cut", tmp_path / "whole")
  assert runs.checkpoint(tmp_path / "cut", 2)["params"]["value_head.weight"].any()
  first, second = runs.lines(tmp_path / "cut")
  assert second["kl"] > first["kl"] > 0
  main(["export", str(tmp_path / "cut"), "--out", str(tmp_path / "out")])
  prompt, group = engine.random_group(9, [7])
  expected = engine.reference_logprobs(engine.reference(tmp_path / "out"), prompt, group[0])
  ours = gear_jax.load(tmp_path / "cut", "float32").logprobs(prompt, group)
  engine.assert_close(ours[0], expected.detach())


def one_step(config):
  run = Run.build(checked(config), gear_jax.policy.open_model(config.model.name))
  return loop.train_step(run, run.state(), 1)


def test_later_updates_are_measured_against_the_policy_that_sampled(guesser, task):
  def step(rate):
    changes = {"train__minibatches": 4, "train__learning_rate": rate}
    return one_step(configured(guesser, task, "gspo", **changes))[0]

  still, moving = step(1e-12), step(1e-2)
  assert (still["ratio"], still["clipped"]) == (pytest.approx(1, abs=1e-5), 0)
  assert moving["clipped"] > 0 and moving["sampler_gap"] < 1e-4


@pytest.mark.parametrize(("answers", "rounds"), [(["Bo", "Cy"] * 4, (2, 3, 4)), (["Cy"] * 8, (4,))])
def test_dapo_samples_until_its_batch_has_contrast(guesser, task, tmp_path, answers, rounds):
  data = write_task(tmp_path / "p.jsonl", answers, 10)
  scores, groups = one_step(configured(guesser, task, "dapo", data__train=data))
  mixed = sum(0 < group.scores["accuracy"].sum() < 8 for group in groups)
  assert scores["rounds"] in rounds and len(groups) == 4 * scores["rounds"]
  assert scores["filled"] == max(1 - mixed / 4, 0) and "overlong" in scores
  assert mixed >= 4 or scores["rounds"] == 4
  assert len({group.draw.stream for group in groups}) == len(groups)


def test_a_step_with_no_right_answer_teaches_nothing(guesser, task, tmp_path):
  data = write_task(tmp_path / "p.jsonl", ["Cy"] * 4, 10)
  scores, _ = one_step(configured(guesser, task, "sft", data__train=data))
  assert (scores["grad_norm"], scores["all_wrong"]) == (0, 1)


def test_a_curriculum_admits_longer_prompts_by_stages(model_folder, problems_file):
  def build(stages):
    config = runs.config(model_folder(), problems_file, data__curriculum=stages)
    return Run.build(checked(config), Pretrained(model_folder())).curriculum

  lengths = sorted(len(prompt.ids_P) for prompt in build("").whole.prompts.values())
  curriculum = build(f"{lengths[1]}:2, {lengths[3]}:1")
  seen = [{draw.line for draw in curriculum.batch(0, step, 6, 0)} for step in (1, 2, 3, 4)]
  assert seen == [{0, 1}, {0, 1}, {0, 1, 2, 3}, set(range(6))]
  with pytest.raises(UserError, match="no prompt within 3 tokens"):
    build("3:1")


def test_a_teacher_writes_what_the_reward_can_read(tmp_path):
  tokenizer = Tokenizer(str(tiny.write_tokenizer(tmp_path, tiny.THINKING_TEMPLATE)))
  problem = Problem("p", "Ann keeps bees. Bo rows.", "Who?", ("Bo",), ((0, 3), (16, 24)))

  def written(quotes, thinking=True, limit=99, **meta):
    builder = PromptBuilder(tokenizer, thinking=thinking)
    prompt = builder.build(dataclasses.replace(problem, meta=meta))
    return Teacher(builder, quotes, 2, limit).complete(prompt).ids_R

  quoted = "<quote>Ann</quote>\n<quote>Bo rows.</quote>\nSo.\n</think>\n\nAnswer: Bo<|im_end|>"
  assert tokenizer.decode(written(True, trace="So.")) == quoted
  assert tokenizer.decode(written(False, False, trace="So.")) == "So.\nAnswer: Bo<|im_end|>"
  assert written(False, trace="So <|im_end|>").tolist().count(2) == 1
  with pytest.raises(UserError, match="Problem p: there is no trace"):
    written(False)
  with pytest.raises(UserError, match=r"over rollout\.max_new_tokens = 5"):
    written(True, limit=5)


@pytest.mark.parametrize(("recipe", "logged"), [("longr", "gain"), ("jaccard_ppo", "value_loss")])
def test_a_tiny_twin_of_a_recipe_runs(recipe, logged, model_folder, task, tmp_path):
  def twin(name, model, **train):
    config = load_config(name)
    config.model.name, config.reward.verifier = str(model), tiny.SMOLLM2
    config.data.train, config.rollout.max_new_tokens = task["data__train"], 48
    config.train.update(prompts_per_step=4, **train)
    config.checkpoint.every = 0
    return gear_jax.train(config, tmp_path / name)["train"].lines

  twin(f"{recipe}_sft", model_folder(), steps=50, learning_rate=2e-2)
  lines = twin(recipe, tmp_path / f"{recipe}_sft", steps=2)
  assert all(line[logged] > 0 and line["accuracy"] > 0 and line["grad_norm"] > 0 for line in lines)


@pytest.mark.long
def test_a_sweep_compares_its_arms_and_resumes(guesser, task, tmp_path, capsys, monkeypatch):
  monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
  (tmp_path / "arms.py").write_text('ARMS = {"base": {"train.steps": 0}, "gear": {}}')
  settings = runs.overrides(guesser, "", **task, train__steps=20, rollout__max_new_tokens=16)
  out = tmp_path / "out"
  command = [
    "sweep",
    str(tmp_path / "arms.py"),
    "--config",
    "default",
    "--out",
    str(out),
    *settings,
  ]
  main([*command, "--seeds", "0"])
  log = out / "gear" / "seed-0" / "run" / "metrics.jsonl"
  written = log.stat().st_mtime_ns
  main([*command, "--seeds", "0", "1"])
  assert log.stat().st_mtime_ns == written
  rows = list(csv.DictReader((out / "seeds.csv").read_text().splitlines()))
  scores = {(row["arm"], row["seed"]): float(row["score"]) for row in rows}
  assert all(scores["gear", seed] > scores["base", seed] for seed in "01")
  assert f"{50 * (scores['gear', '0'] + scores['gear', '1']):.1f} (" in capsys.readouterr().out
  page = (out / "report.html").read_text(encoding="utf-8")
  assert "Differences from base" in page and "gear (" not in page
  assert json.loads((out / "gear/seed-1/run/config.json").read_text())["config"]["seed"] == 1


@pytest.mark.parametrize(
  ("arms", "message"),
  [("table9", "gives no arms"), ("table1", "Nothing to evaluate"), ("table4", "Nothing to eval")],
)
def test_a_sweep_is_checked_before_its_first_job(arms, message, tmp_path):
  with pytest.raises(SystemExit, match=message):
    main(["sweep", arms, "--config", "default", "--out", str(tmp_path / "out")])
  assert not (tmp_path / "out").exists()
