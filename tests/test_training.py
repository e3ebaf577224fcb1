"""Whole runs of a tiny model: what they write, how they resume, and what they export."""

import errno
import json
import shutil

import jax
import numpy as np
import pytest
import transformers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gear_jax
from gear_jax.cli import main
from gear_jax.errors import UserError
from gear_jax.sampling import sampler
from gear_jax.training import loop, update
from tests import engine, runs, tiny

pytestmark = pytest.mark.slow

SETTINGS = {
  "train__steps": 6,
  "train__warmup_steps": 5,
  "eval__every": 2,
  "model__dtype": "bfloat16",
}


@pytest.fixture(scope="module")
def configure(model_folder, problems_file):
  defaults = SETTINGS | {"data__eval": problems_file}
  return lambda **changes: runs.config(model_folder(), problems_file, **defaults | changes)


@pytest.fixture(scope="module")
def finished(configure, tmp_path_factory):
  workdir = tmp_path_factory.mktemp("run")
  gear_jax.train(configure(), workdir)
  return workdir


def test_a_run_writes_what_the_docs_promise(finished):
  metrics = [json.loads(line) for line in (finished / "metrics.jsonl").read_text().splitlines()]
  scores = {"reward", "accuracy", "key_overlap", "distractor_overlap", "think_tokens", "truncated"}
  assert [line["step"] for line in metrics] == [1, 2, 3, 4, 5, 6]
  assert metrics[0].keys() >= scores | {"loss", "grad_norm", "step_seconds", "all_wrong"}
  assert all(line["grad_norm"] > 0 and 0 < line["sampler_gap"] < 0.05 for line in metrics)
  held_out = runs.lines(finished, "eval.jsonl")
  assert [line["step"] for line in held_out] == [0, 2, 4, 6]
  assert held_out[0].keys() >= scores
  assert runs.saved_steps(finished) == [4, 6]

  rollouts = runs.lines(finished, "rollouts/train-000001.jsonl.gz")
  assert len(rollouts) == 16
  assert np.mean([row["reward"] for row in rollouts]) == pytest.approx(metrics[0]["reward"])
  events = EventAccumulator(str(finished / "tensorboard" / "train")).Reload().Scalars("reward")
  assert [event.value for event in events] == pytest.approx([line["reward"] for line in metrics])


def test_training_raises_the_reward(configure, tmp_path):
  config = configure(train__steps=25, train__learning_rate=1e-2, train__advantages="standard")
  config.eval.every = config.checkpoint.every = config.reward.beta = 0
  before, after = gear_jax.train(config, tmp_path)["eval"].lines
  assert after["key_overlap"] > before["key_overlap"] + 0.3
  assert after["reward"] > before["reward"]


def test_a_longer_run_goes_on_exactly(configure, finished, problems_file, tmp_path):
  """The join lies inside an epoch, and the file has moved."""
  gear_jax.train(configure(train__steps=2), tmp_path / "run")
  moved = shutil.copy(problems_file, tmp_path / "moved.jsonl")
  gear_jax.train(configure(data__train=moved), tmp_path / "run")
  runs.assert_same_run(tmp_path / "run", finished)
  assert runs.lines(tmp_path / "run", "eval.jsonl") == runs.lines(finished, "eval.jsonl")


def test_a_save_is_not_spoilt_by_the_step_after_it(configure, finished, tmp_path):
  gear_jax.train(configure(train__steps=4), tmp_path)
  jax.tree.map(
    np.testing.assert_array_equal, *(runs.checkpoint(w, 4) for w in (tmp_path, finished))
  )


def test_a_finished_run_is_left_as_it_is(configure, finished, tmp_path):
  workdir = shutil.copytree(finished, tmp_path / "run")
  gear_jax.train(configure(train__steps=3), workdir)
  runs.assert_same_run(workdir, finished)


def test_a_damaged_checkpoint_is_named_and_the_one_before_it_serves(configure, finished, tmp_path):
  workdir = shutil.copytree(finished, tmp_path / "run")
  for file in workdir.glob("checkpoints/6/params/**/d/*"):
    file.write_bytes(file.read_bytes()[:100])
  with pytest.raises(UserError, match="checkpoints/6 cannot be read"):
    gear_jax.train(configure(), workdir)
  assert (runs.saved_steps(workdir), runs.lines(workdir)) == ([4, 6], runs.lines(finished))
  shutil.rmtree(workdir / "checkpoints" / "6")
  gear_jax.train(configure(), workdir)
  runs.assert_same_run(workdir, finished)


def test_a_failed_background_write_is_an_error_and_loses_nothing(
  configure, finished, tmp_path, monkeypatch
):
  gear_jax.train(configure(train__steps=4, checkpoint__keep=1), tmp_path)

  async def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")

  with monkeypatch.context() as patch:
    atomicity = "orbax.checkpoint._src.path.atomicity"
    patch.setattr(f"{atomicity}.AtomicRenameTemporaryPath.finalize", full_disk)
    with pytest.raises(UserError, match=r"could not be written.*No space left"):
      gear_jax.train(configure(checkpoint__keep=1), tmp_path)
  assert runs.saved_steps(tmp_path) == [4]
  gear_jax.train(configure(), tmp_path)
  runs.assert_same_run(tmp_path, finished)


def test_a_nan_never_reaches_a_checkpoint(configure, tmp_path, monkeypatch, model_folder):
  monkeypatch.setattr("gear_jax.training.objectives.advantages", lambda r, *_: r * np.nan)
  with pytest.raises(UserError, match="not finite"):
    gear_jax.train(configure(), tmp_path)
  assert [(line["skipped"], line["grad_norm"]) for line in runs.lines(tmp_path)] == [(1, None)] * 5
  engine.assert_close(
    runs.checkpoint(tmp_path, 4)["params"], engine.decoder(model_folder()).params, 0
  )


def test_each_bucket_compiles_once(model_folder, tmp_path):
  records = [{"context": "x" * n, "question": "?", "answer": 1} for n in (1, 9, 20, 60, 70, 80)]
  (tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, records)))
  config = runs.config(model_folder("qwen2"), tmp_path / "p.jsonl", reward__alpha=0, reward__beta=0)
  config.train.update(prompts_per_step=1, steps=20, warmup_steps=20)
  config.checkpoint.every = 0
  functions = sampler.prefill, sampler.decode, update.batch_gradient
  before = [function._cache_size() for function in functions]
  gear_jax.train(config, tmp_path / "run")
  assert [f._cache_size() - size for f, size in zip(functions, before, strict=True)] == [2, 2, 2]


def assert_export_is_the_policy(workdir, base, out, auto=transformers.AutoModelForCausalLM):
  main(["export", str(workdir), "--out", str(out)])
  exported, report = auto.from_pretrained(out, output_loading_info=True)
  assert not any(report.values())
  assert transformers.AutoTokenizer.from_pretrained(out).chat_template
  prompt, group = engine.random_group(9, [7])
  trained, untrained = (
    gear_jax.load(name, "float32").logprobs(prompt, group) for name in (workdir, base)
  )
  engine.assert_close(engine.reference_logprobs(exported, prompt, group[0]).detach(), trained[0])
  assert np.abs(trained[0] - untrained[0]).max() > 1e-3


def test_the_export_loads_in_transformers(finished, model_folder, tmp_path):
  assert_export_is_the_policy(finished, model_folder(), tmp_path / "out")
  with pytest.raises(SystemExit, match="would be overwritten"):
    main(["export", str(finished), "--out", str(tmp_path / "out")])


def test_a_float32_run_of_a_bfloat16_model_is_exported_unrounded(
  model_folder, problems_file, tmp_path
):
  engine.reference(model_folder()).bfloat16().save_pretrained(
    tiny.write_tokenizer(tmp_path / "base")
  )
  gear_jax.train(runs.config(tmp_path / "base", problems_file), tmp_path / "run")
  assert_export_is_the_policy(tmp_path / "run", tmp_path / "base", tmp_path / "out")


def test_a_workdir_exports_without_its_base_model(problems_file, tmp_path):
  base = tiny.write_multimodal(tmp_path / "base", "qwen3_5_moe")
  gear_jax.train(runs.config(base, problems_file, train__offload=True), tmp_path / "run")
  moved, auto = base.rename(tmp_path / "moved"), transformers.AutoModelForImageTextToText
  assert_export_is_the_policy(tmp_path / "run", moved, tmp_path / "out", auto)


def test_offloading_changes_nothing(configure, finished, tmp_path):
  for steps in 2, 6:
    gear_jax.train(configure(train__offload=True, train__steps=steps), tmp_path)
  runs.assert_same_run(tmp_path, finished)


def test_lora_trains_only_adapters_and_is_merged_on_export(finished, problems_file, tmp_path):
  """Its base is another run's workdir."""
  for steps in 1, 2:
    config = runs.config(finished, problems_file, model__lora_rank=2, train__steps=steps)
    gear_jax.train(config, tmp_path / "run")
  assert all("lora" in name for name in runs.checkpoint(tmp_path / "run", 2)["params"])
  assert runs.lines(tmp_path / "run")[-1]["sampler_gap"] < 1e-5
  assert_export_is_the_policy(tmp_path / "run", finished, tmp_path / "out")


def test_the_command_prints_before_and_after(model_folder, problems_file, tmp_path, capsys):
  arguments = runs.overrides(model_folder(), problems_file, data__eval=problems_file)
  main(["train", "--config", "default", "--workdir", str(tmp_path), *arguments])
  out, messages = capsys.readouterr()
  assert "Problem q0 at step 0" in out and "Problem q0 at step 2" in out
  assert f"{runs.lines(tmp_path, 'eval.jsonl')[-1]['key_overlap']:.3f}" in out
  assert "2/2" in messages and "Nearly every group has no right answer" in messages


def test_a_workdir_can_be_reported(finished, tmp_path):
  main(["report", str(finished), "--out", str(tmp_path / "report.html")])
  assert "step 6" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_no_checkpoint_gets_ahead_of_a_log_that_cannot_be_written(
  model_folder, problems_file, tmp_path, monkeypatch
):
  def train_step(run, state, step, train_step=loop.train_step):
    if step == 2:
      (tmp_path / "rollouts" / "train-000002.jsonl.gz" / "taken").mkdir(parents=True)
    return train_step(run, state, step)

  monkeypatch.setattr(loop, "train_step", train_step)
  config = runs.config(model_folder(), problems_file, checkpoint__every=1)
  with pytest.raises(OSError, match="train-000002"):
    gear_jax.train(config, tmp_path)
  assert runs.saved_steps(tmp_path) == [line["step"] for line in runs.lines(tmp_path)] == [1]
