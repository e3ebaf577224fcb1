"""`gear plan` against XLA's own analysis of the compiled programs."""

from pathlib import Path

import pytest

from benchmarks import models
from gear_jax.cli import main
from gear_jax.config import load_config
from gear_jax.model import architecture
from gear_jax.training import memory, plan
from tests import engine, programs


def planned(folder, mesh, prompt, limit, keep, rank=0):
  config = load_config("default")
  config.rollout.update(max_new_tokens=limit, prompts_at_once=2)
  config.train.update(keep=keep, completions_at_once=8)
  config.model.lora_rank = rank
  rt = engine.runtime_for(mesh, "bfloat16", widen=True)
  return plan.make(config, architecture.read(Path(folder)), rt, prompt, plan.CHIPS["v5p"])


@pytest.mark.slow
@pytest.mark.parametrize(
  ("model", "settings"),
  [
    ("SmolLM2-135M", ({}, 1024, 128, "matmuls")),
    ("SmolLM2-135M", ({"data": 2}, 8192, 1024, "nothing", 16)),
    ("Qwen3-4B", ({"fsdp": 4, "tensor": 2}, 8192, 1024, "mixers")),
    ("Qwen3.5-9B", ({"context": 2, "tensor": 4}, 32768, 16384, "nothing")),
    ("Qwen3.5-35B-A3B", ({"expert": 4, "tensor": 2}, 16384, 2048, "mixers")),
  ],
  ids=str,
)
def test_the_plan_is_within_a_fifth_of_xlas_analysis(tmp_path, model, settings):
  fit = planned(models.write_config(tmp_path, model), *settings)
  parts = fit.parts()
  weights = parts["always"]["frozen weights"] + parts["always"]["master weights"]
  # The sum of the earlier passes is held outside the program.
  update = weights + sum(parts["update"].values()) - parts["update"]["gradients"] / 2
  assert update == pytest.approx(programs.measured_bytes(programs.training(fit)["update"]), rel=0.2)
  sampling = max(map(programs.measured_bytes, programs.sampling(fit).values()))
  assert sum(parts["sampling"].values()) == pytest.approx(sampling, rel=0.2)


@pytest.mark.slow
def test_memory_is_linear_in_length(model_folder):
  def measured(scale):
    fit = planned(model_folder("qwen3_5"), {}, 16384 * scale, 8192 * scale, "nothing")
    return programs.measured_bytes(programs.training(fit)["update"])

  half, whole = measured(1), measured(2)
  assert whole < min(2.1 * half, 2**31)


def test_shorter_rows_keep_more_in_the_same_memory(tmp_path):
  folder = models.write_config(tmp_path, "Qwen3-4B")
  fit = planned(folder, {"fsdp": 8}, 16384, 8192, "auto")
  longest = 16384 + 8 * 8192
  assert fit.keep(longest) == fit.rt.keep == "nothing"
  assert [fit.keep(longest // n) for n in (4, 32)] == ["mixers", "matmuls"]
  for length in range(4096, longest, 4096):
    kept = length * memory.kept_per_token(fit.model, fit.keep(length))
    others = fit.total("update") - fit.parts()["update"]["kept activations"]
    assert others + kept <= fit.chip.comfortable
  assert planned(folder, {"fsdp": 8}, 16384, 8192, "nothing").keep(64) == "nothing"


def test_a_config_that_does_not_fit_is_told_what_to_change(tmp_path, capsys):
  models.write_config(tmp_path, "Qwen3.5-9B")
  command = [
    "plan",
    "--config",
    "paper",
    f"--config.model.name={tmp_path}",
    "--config.plan.chip=h100",
  ]
  with pytest.raises(SystemExit, match=r"optimiser.*model\.lora_rank"):
    main(command)
  assert "8.95B parameters on 1 x h100" in capsys.readouterr().out
  main([*command, "--config.model.lora_rank=16"])
  assert "It fits" in capsys.readouterr().out
