"""The gradient on any mesh, and the optimiser."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gear_jax.model import lora
from gear_jax.sampling import sampler
from gear_jax.training import batches, update
from gear_jax.training.optimiser import Optimiser
from tests import engine, tiny


def lessons(count=3):
  """Groups of uneven lengths. The second token of each completion was appended, not drawn."""
  made = []
  for seed in range(count):
    prompt, group = engine.random_group(40 + 9 * seed, [9, 3 + seed, 20], seed)
    drawn = [np.arange(len(ids)) != 1 for ids in group]
    completions = [
      sampler.Completion(i, 0.0 * d, d, True) for i, d in zip(group, drawn, strict=True)
    ]
    made.append(batches.Lesson(prompt, completions, np.array([1.0, -0.25 * seed, -1.5])))
  return made


def gradient_of(model, trained, *passes):
  laid_out = batches.lay_out(model, lessons(), batches.Passes(*passes or (1, 3, 20)), False)
  return update.gradient(model, trained, list(laid_out), update.Method(temperature=0.7))


def gradient(folder, mesh=None, prompts=1, completions=3, group=0, **runtime):
  model, passes = engine.decoder(folder, mesh, **runtime), (prompts, completions, 20, group)
  with jax.transfer_guard("disallow"):
    grads, scores = gradient_of(model.replace(params={}), model.params, *passes)
  assert all(
    grads[name].sharding.is_equivalent_to(x.sharding, x.ndim) for name, x in model.params.items()
  )
  return jax.device_get(grads), scores


plain_gradient = functools.cache(gradient)


def test_the_gradient_is_that_of_the_mean_over_sequences(model_folder):
  import torch

  reference, total = engine.reference(model_folder()), 0
  for prompt, completions, advantages in lessons():
    for completion, advantage in zip(completions, advantages, strict=True):
      logp = engine.reference_logprobs(reference, prompt, completion.ids_R, 0.7)
      logp = logp[torch.tensor(completion.drawn_R)]
      total -= advantage * torch.exp((logp - logp.detach()).mean()) / 9
  total.backward()
  grads, scores = plain_gradient(model_folder())
  assert scores["loss"] == pytest.approx(total.item(), abs=1e-6)
  engine.assert_close(grads["embed_tokens.weight"], reference.model.embed_tokens.weight.grad)


@pytest.mark.parametrize(
  "settings",
  [
    {"prompts": 2},
    {"prompts": 8},
    {"completions": 1},  # Each sequence with a prompt of its own.
    {"completions": 1, "group": 3},  # The two short ones together.
    {"completions": 2, "prompts": 2, "mesh": {"fsdp": 4}},
    {"mesh": {"data": 4}},
    {"keep": "nothing"},
    {"keep": "matmuls"},
  ],
  ids=str,
)
def test_the_gradient_does_not_depend_on_how_the_step_is_cut(model_folder, settings):
  engine.assert_close(gradient(model_folder(), **settings), plain_gradient(model_folder()))


@pytest.mark.parametrize(
  ("family", "room", "lots"),
  [
    ("llama", 1, [[256], [200, 50], [130, 10, 100]]),
    ("qwen3_5", 1, [[256], [200], [130, 10], [100, 50]]),  # Each starts at a multiple of 64.
    ("llama", 2, [[256, 200, 50], [130, 10, 100]]),
    ("llama", 6, [[130, 256, 10, 200, 100, 50]]),
  ],
)
def test_short_completions_share_the_room_of_a_long_one(model_folder, family, room, lots):
  lengths = [130, 256, 10, 200, 100, 50]
  group = [sampler.Completion(*np.ones((3, n), int), True) for n in lengths]
  lesson = batches.Lesson(np.ones(9, int), group, np.array(lengths))
  passes = batches.Passes(1, room, 256, 6, keep=lambda length: f"for {length}")
  laid_out = list(batches.lay_out(engine.decoder(model_folder(family)), [lesson], passes, False))
  assert sorted([n for n in b.rows.length_BxG[0] if n] for b in laid_out) == sorted(lots)
  for batch in laid_out:
    assert batch.rows.target_BxC.shape[1] <= 256 * room
    assert batch.keep == f"for {batch.rows.token_BxT.shape[1]}"
    np.testing.assert_array_equal(batch.advantage_BxGxR[..., 0], batch.rows.length_BxG)


MESHES = [{axis: 8} for axis in ("data", "fsdp", "expert", "context", "tensor")] + [
  {"data": 2, "fsdp": 2, "tensor": 2},
  {"expert": 2, "context": 2, "tensor": 2},
  {"fsdp": 2, "expert": 2, "context": 2},
]


@pytest.fixture(scope="module")
def wide_folder(tmp_path_factory):
  """Eight query heads over two key heads, so that a tensor axis can be larger than the latter."""
  heads = {"num_attention_heads": 8, "linear_num_value_heads": 8}
  layers = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
  return tiny.write_model(tmp_path_factory.mktemp("wide"), "qwen3_5_moe", **heads, **layers)


def samples(folder, mesh=None):
  model = engine.decoder(folder, mesh)
  model = model.replace(params={}).for_sampling(model.params)
  prompts = [lesson.prompt_P for lesson in lessons()]
  groups = sampler.sample(model, prompts, [(0, 0, i) for i in range(3)], sampler.Rules(2), 4)
  return [[(c.ids_R, c.logp_R) for c in group] for group in groups]


plain_samples = functools.cache(samples)


@pytest.mark.slow
@pytest.mark.parametrize("mesh", MESHES, ids=str)
def test_every_mesh_gives_the_result_of_one_device(wide_folder, mesh):
  engine.assert_close(gradient(wide_folder, mesh), plain_gradient(wide_folder))
  engine.assert_close(samples(wide_folder, mesh), plain_samples(wide_folder))


@pytest.mark.slow
def test_the_tpu_kernels_on_a_mesh_give_the_same_gradient(wide_folder):
  mesh = {"expert": 2, "tensor": 2}
  ours = gradient(wide_folder, mesh, attention="splash", interpret=True)
  engine.assert_close(ours, plain_gradient(wide_folder))


@pytest.mark.parametrize("widen", [False, True])
def test_bfloat16_starts_at_ratio_one_whatever_the_sampler_said(model_folder, widen):
  grads, scores = gradient(model_folder(), dtype="bfloat16", widen=widen)
  assert (scores["ratio"], scores["clipped"]) == (pytest.approx(1), 0)
  assert scores["sampler_gap"] > 1
  assert {grad.dtype for grad in grads.values()} == {np.dtype("float32")}
  engine.assert_close(grads, plain_gradient(model_folder())[0], 0.03)


def test_lora_gradients_follow_from_those_of_the_merged_weights(model_folder):
  model = engine.decoder(model_folder())
  adapters = lora.initial(lora.adapters(model.arch, 4), seed=0)
  grads, _ = gradient_of(model, adapters)
  assert grads.keys() == adapters.keys()
  name = "layers.0.self_attn.q_proj.weight"
  a, b = lora.pair(name)
  engine.assert_close(
    grads[b], plain_gradient(model_folder())[0][name] @ np.asarray(adapters[a]).mT
  )


def optimise(grads, **settings):
  optimiser = Optimiser(engine.runtime_for().layout, 2e-6, **settings)
  trained = optimiser.layout.put({"w": np.ones(2, np.float32)})
  moments = optimiser.initial(trained)
  scores = [
    optimiser.apply(trained, moments, optimiser.layout.put({"w": np.float32(grad)}), step)
    for step, grad in enumerate(grads, 1)
  ]
  return np.asarray(trained["w"]), moments["w"], scores


@pytest.mark.parametrize("offload", [False, True])
def test_small_updates_add_up(offload):
  weight, moments, _ = optimise([[0.1, 0.1]] * 100, offload=offload)
  np.testing.assert_allclose(weight, 0.9998, atol=5e-6)
  assert moments.mu.dtype == moments.nu.dtype == jnp.float32
  assert moments.mu.sharding.memory_kind == ("pinned_host" if offload else "device")


def test_the_first_step_of_a_warm_up_is_not_wasted():
  weight, _, (scores,) = optimise([[0.1, 0.1]], warmup_steps=10)
  assert scores["learning_rate"] == pytest.approx(2e-7)
  assert (weight < 1).all()


def test_the_gradient_is_clipped_by_its_whole_norm():
  _, moments, (scores,) = optimise([[30, 40]])
  assert scores["grad_norm"] == pytest.approx(50)
  np.testing.assert_allclose(moments.mu, [0.06, 0.08], rtol=1e-5)


def test_a_gradient_that_is_not_finite_is_reported_and_changes_nothing():
  weight, moments, scores = optimise([[1, 2], [np.nan, 1], [np.inf, 1]])
  assert [step["skipped"] for step in scores] == [0, 1, 1]
  jax.tree.map(np.testing.assert_array_equal, (weight, moments), optimise([[1, 2]])[:2])
