"""The group sampler: its distribution, its stops, and its agreement with the training pass."""

import dataclasses

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gear_jax
from gear_jax.model import rows
from gear_jax.model.decoder import Cache, Decoder
from gear_jax.sampling import budget, sampler
from gear_jax.sampling.draw import draw
from tests import engine, tiny


class Scripted(flax.struct.PyTreeNode):
  """A model whose logits depend on the position alone."""

  logits_RxV: jax.Array
  rt: object = flax.struct.field(pytree_node=False)
  alignment = 1

  def prefill(self, packed, count, capacity):
    return Cache(packed.shared_B, [], [])

  def select(self, cache, take):
    return cache

  def step(self, cache, token_BxG, index):
    return jnp.zeros(token_BxG.shape)[..., None] + self.logits_RxV[index], cache


def scripted(script, limit, **rules):
  logits = np.where(np.arange(tiny.VOCAB) == np.array(script)[:, None], 0, -1e9)
  model = Scripted(jnp.array(logits), engine.runtime_for())
  return sampler.sample(model, [[4, 2, 6]], [(0, 0, 0)], sampler.Rules(1, **rules), limit)[0][0]


def frequencies(probabilities, **settings):
  keys, logits = jax.random.split(jax.random.key(0), 40000), jnp.log(jnp.array(probabilities))
  tokens, logp = jax.jit(jax.vmap(lambda key: draw(key, logits, **settings)))(keys)
  return np.bincount(tokens, minlength=len(logits)) / len(keys), tokens, logp


def test_draws_follow_the_distribution():
  probabilities = np.random.default_rng(0).dirichlet(np.ones(37))
  np.testing.assert_allclose(frequencies(probabilities, temperature=1)[0], probabilities, atol=6e-3)


def test_temperature_is_in_the_logprob():
  shares, tokens, logp = frequencies([0.25, 0.75], temperature=0.5)
  np.testing.assert_allclose(shares, [0.1, 0.9], atol=6e-3)
  np.testing.assert_allclose(logp[tokens == 1], -0.1054, atol=1e-4)


@pytest.mark.parametrize("settings", [{"top_p": 0.7}, {"top_k": 2}])
def test_filters_change_the_draws_but_not_the_logprob(settings):
  shares, tokens, logp = frequencies([0.5, 0.3, 0.2], temperature=1, **settings)
  np.testing.assert_allclose(shares, [0.625, 0.375, 0], atol=8e-3)
  assert shares[2] == 0
  np.testing.assert_allclose(logp[tokens == 0], np.log(0.5), atol=1e-6)


@pytest.mark.parametrize(
  ("script", "limit", "ids", "finished"),
  [
    ([5, 7, 9, 2], 4, [5, 7], True),
    ([5, 2, 2, 2], 4, [5, 2], True),
    ([5, 0, 0, 2], 4, [5, 0, 0, 2], True),  # In the last slot, and after the padding's id.
    ([5, 6, 9, 2], 3, [5, 6, 9], False),
  ],
)
def test_every_stop_id_ends_a_completion(script, limit, ids, finished):
  completion = scripted(script, limit, stop_ids=(2, 7))
  assert (completion.ids_R.tolist(), completion.finished) == (ids, finished)
  assert completion.drawn_R.all()


def test_masks_come_from_lengths():
  packed = rows.pack([[4, 2, 6]], [[[5, 2]]], align=1)
  assert packed.token_BxT[packed.real_BxT].tolist() == [4, 2, 6, 5]
  assert (packed.target_BxC[0, :2].tolist(), packed.length_BxG.tolist()) == ([5, 2], [[2]])


def test_stop_ids_come_from_the_configs_and_the_tokenizer(tmp_path):
  tiny.write_model(tmp_path, eos_token_id=9)
  (tmp_path / "generation_config.json").write_text('{"eos_token_id": [7, 8]}')
  assert gear_jax.load(tmp_path).stop_ids == (2, 7, 8, 9)


@pytest.mark.parametrize(
  ("script", "ids", "drawn"),
  [
    ([5, 5, 5, 5, 5, 6, 2], [5, 5, 5, 30, 31, 6, 2], "1110011"),  # The budget runs out.
    ([5, 2, 2, 6, 2, 0, 0], [5, 30, 31, 6, 2], "10011"),  # It stops without answering.
    ([5, 9, 2, 9, 2, 0, 0], [5, 30, 31, 9, 2], "10011"),  # A break ends the trace only.
    ([40, 41, 6, 6, 6, 2, 0], [40, 41, 6, 6, 6, 2], "111111"),  # It answers by itself.
  ],
)
def test_the_thinking_budget_appends_tokens_without_loss(script, ids, drawn):
  limit = budget.Budget(3, closing=(30, 31), markers=((40, 41),), breaks=(9,))
  completion = scripted(script, 7, stop_ids=(2,), budget=limit)
  assert completion.ids_R.tolist() == ids
  assert "".join(str(int(x)) for x in completion.drawn_R) == drawn


def test_the_closing_suits_the_model(tokenizer):
  for thinking, text in (True, "\n</think>\n\nAnswer:"), (False, "\nAnswer:"):
    assert tokenizer.decode(budget.for_tokenizer(tokenizer, 4, thinking).closing) == text


def test_draws_depend_on_their_stream_and_on_nothing_else():
  def run(streams, at_once=0, mesh=None):
    model = Scripted(jnp.zeros((32, tiny.VOCAB)), engine.runtime_for(mesh))
    prompts = [[3] * (1 + stream[2]) for stream in streams]
    groups = sampler.sample(model, prompts, streams, sampler.Rules(8), 32, at_once)
    return [[tuple(completion.ids_R) for completion in group] for group in groups]

  streams = [(0, 1, problem) for problem in range(4)]
  whole = run(streams)
  assert whole == run(streams, 1) == run(streams[::-1], 3)[::-1] == run(streams, 1, {"data": 2})
  others = run([(1, 1, 0), (0, 2, 0), (0, 0, 1), (1, 0, 0)])
  assert len({ids for group in whole + others for ids in group}) == 64


@pytest.mark.parametrize("family", ["llama", "qwen3_5_moe"])
@pytest.mark.slow
def test_decoding_equals_the_full_pass(model_folder, family, monkeypatch):
  monkeypatch.setattr(sampler, "FIRST_CAPACITY", 4)  # So that the cache grows on the way.
  model = engine.decoder(model_folder(family))
  prompts = [engine.random_group(n, [], seed=n)[0] for n in (1, 2, 3, 63, 64, 65, 66, 130)]
  streams = [(0, 0, i) for i in range(len(prompts))]
  rules = sampler.Rules(2, temperature=0.7, top_p=0.9)
  groups = sampler.sample(model.for_sampling({}), prompts, streams, rules, 8)
  packed = rows.pack(prompts, [[c.ids_R for c in group] for group in groups], model.alignment, 8)
  expected = jax.jit(Decoder.logprobs)(model, packed, 0.7)
  engine.assert_close(np.array([[c.logp_R for c in group] for group in groups]), expected)


@pytest.mark.slow
def test_a_lone_completion_is_the_same_as_in_a_group(tmp_path):
  """At widths where a CPU multiplies one token otherwise than eight."""
  tiny.write_model(tmp_path, "qwen3_5", hidden_size=128, intermediate_size=192)
  model = engine.decoder(
    tmp_path, dtype="bfloat16", platform="cpu", attention="blocked", widen=True
  )
  model = model.replace(params={}).for_sampling(model.params)
  alone, among = (
    sampler.sample(model, [range(3, 70)], [(0, 0, 0)], sampler.Rules(G), 8)[0][0] for G in (1, 8)
  )
  engine.assert_close(dataclasses.astuple(alone), dataclasses.astuple(among), 1e-3)


@pytest.mark.parametrize("mesh", [{}, {"data": 2, "tensor": 2}], ids=str)
@pytest.mark.slow
def test_retiring_finished_completions_changes_no_sample(model_folder, mesh, monkeypatch):
  model = engine.decoder(model_folder("qwen3_5"), mesh).for_sampling({})
  prompts = [engine.random_group(n, [], seed=n)[0] for n in range(2, 9)]
  rules, batches = sampler.Rules(4, temperature=2.0, stop_ids=tuple(range(40))), []

  def run():
    groups = sampler.sample(model, prompts, [(0, 0, i) for i in range(7)], rules, 64)
    return [[dataclasses.astuple(completion) for completion in group] for group in groups]

  def decode(model, cache, own, state, *args, decode=sampler.decode):
    shards = [x.size // x.addressable_shards[0].data.size for x in jax.tree.leaves((cache, own))]
    batches.append((state.done_BxG.shape, shards))
    return decode(model, cache, own, state, *args)

  monkeypatch.setattr(sampler, "decode", decode)
  whole = run()
  monkeypatch.setattr(sampler, "STRETCH", 2)
  engine.assert_close(run(), whole)
  assert batches[-1][0] == (mesh.get("data", 1), 1)
  assert all(shards == batches[0][1] for _, shards in batches)


def test_a_batch_shrinks_as_soon_as_the_rest_fit(monkeypatch):
  monkeypatch.setattr(sampler, "FIRST_CAPACITY", 1024)
  model, calls = Scripted(jnp.zeros((1024, tiny.VOCAB)), engine.runtime_for()), []

  def decode(model, cache, own, state, *args, decode=sampler.decode):
    calls.append((int(state.index), state.done_BxG.size))
    return decode(model, cache, own, state, *args)

  monkeypatch.setattr(sampler, "decode", decode)
  (group,) = sampler.sample(model, [[4]], [(0, 0, 0)], sampler.Rules(8, stop_ids=(0, 1, 2)), 1024)
  *_, third, second, longest = sorted(len(completion.ids_R) for completion in group)
  assert sampler.PATIENCE < third < second < longest
  began = {size: index for index, size in reversed(calls)}
  assert began == {8: 0, 2: third, 1: second}


def test_greedy_decoding_equals_the_reference(model_folder):
  import torch

  policy, prompt = gear_jax.load(model_folder("qwen3"), "float32"), [5, 9, 200, 17]
  expected = engine.reference(model_folder("qwen3")).generate(
    torch.tensor([prompt]), do_sample=False, max_new_tokens=10
  )
  assert policy.sample(prompt, 2, 10, temperature=0) == [expected[0, 4:].tolist()] * 2


def test_a_group_holds_one_copy_of_the_prompt(model_folder):
  model = engine.decoder(model_folder())
  packed = rows.pack([np.arange(65)], [[]], 1)
  cache = jax.eval_shape(lambda model: model.prefill(packed, 8, 32), model)
  assert [x.shape for x in cache.prompt[0]] == [(2, 1, 2, 64, 8)] * 2
  assert [x.shape for x in cache.own[0]] == [(2, 1, 2, 8, 32, 8)] * 2


def test_bfloat16_keeps_the_recurrent_state_in_float32(model_folder):
  model = engine.decoder(model_folder("qwen3_5"), dtype="bfloat16")
  model = model.replace(rt=dataclasses.replace(model.rt, platform="tpu"))
  cache = jax.eval_shape(lambda model: model.prefill(rows.pack([[1, 2]], [[]], 64), 2, 8), model)
  assert cache.own[0].memory_Nxkxv.dtype == jnp.float32
