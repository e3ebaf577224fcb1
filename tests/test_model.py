"""The decoder against transformers, on tiny random models."""

import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers

import gear_jax
from gear_jax.errors import UserError
from gear_jax.model import architecture, huggingface, rotary, rows
from gear_jax.model.weights import Weights
from tests import engine, tiny


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_logprobs_equal_the_reference(model_folder, family):
  prompt, group = engine.random_group(70, [9, 1, 66])
  ours = gear_jax.load(model_folder(family), dtype="float32").logprobs(prompt, group)
  reference = engine.reference(model_folder(family))
  for logp, ids in zip(ours, group, strict=True):
    expected = engine.reference_logprobs(reference, prompt, ids).detach()
    np.testing.assert_allclose(logp, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "qwen3_5", "qwen3_5_moe"])
@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.slow
def test_shared_prompt_gradients_equal_those_of_separate_sequences(model_folder, family, repeated):
  prompt, group = engine.random_group(70, [9, 2, 66])
  if repeated:  # Near-identical keys are what breaks a careless delta rule.
    prompt[3:], group[2][:] = 7, 7
  weights = np.array([1.0, -2.0, 0.5], np.float32)
  model = engine.decoder(model_folder(family))
  loss, grads = engine.weighted_gradient(model, [prompt], [group], weights[None])

  reference = engine.reference(model_folder(family))
  expected = sum(
    weight * engine.reference_logprobs(reference, prompt, ids).mean()
    for weight, ids in zip(weights, group, strict=True)
  )
  expected.backward()
  np.testing.assert_allclose(loss, expected.item(), atol=1e-5)
  named = dict(reference.named_parameters())
  ours = dict(huggingface.tensors(model.arch, grads.__getitem__, dict.fromkeys(named, "float32")))
  assert ours.keys() == named.keys()  # A tied head is one parameter, with both gradients.
  for name, grad in ours.items():
    scale = max(1, np.abs(grad).max())
    np.testing.assert_allclose(grad / scale, named[name].grad / scale, atol=2e-5, err_msg=name)


@pytest.mark.slow
def test_smollm2_logprobs_equal_the_reference():
  policy = gear_jax.load(tiny.SMOLLM2, dtype="float32")
  prompt, _ = policy.tokenizer.encode_chat("Ann keeps bees. Bo rows. Who rows?", thinking=False)
  group = policy.sample(prompt, count=3, max_new_tokens=12)
  reference = engine.reference(tiny.SMOLLM2)
  for logp, ids in zip(policy.logprobs(prompt, group), group, strict=True):
    expected = engine.reference_logprobs(reference, prompt, ids).detach()
    np.testing.assert_allclose(logp, expected, atol=1e-4)


@pytest.mark.parametrize("family", ["llama", "qwen3_5"])
@pytest.mark.slow
def test_padding_changes_no_logprob_and_no_state(model_folder, family):
  model = engine.decoder(model_folder(family))
  prompt, group = engine.random_group(6, [5, 3])
  longer, other = engine.random_group(130, [70, 70], seed=1)
  alone = rows.pack([prompt], [group], model.alignment)
  padded = rows.pack([prompt, longer], [group, other], model.alignment)
  noise = np.random.default_rng(0).integers(0, tiny.VOCAB, padded.token_BxT.shape)
  padded = padded.replace(token_BxT=np.where(padded.real_BxT, padded.token_BxT, noise))

  @jax.jit
  def run(model, packed):
    recurrent = [x for x in model.prefill(packed, 1, 1).own if hasattr(x, "tails")]
    return model.logprobs(packed)[0, :, :3], jax.tree.map(lambda x: x[:, 0], recurrent)

  engine.assert_close(run(model, padded), run(model, alone))


def test_chunked_logits_equal_whole_ones(model_folder, monkeypatch):
  model = engine.decoder(model_folder("llama2"))
  prompt, group = engine.random_group(20, [100, 51])
  whole = engine.weighted_gradient(model, [prompt], [group], np.ones((1, 2)))
  monkeypatch.setattr("gear_jax.model.decoder.LOGIT_TOKENS", 50)
  jax.clear_caches()
  engine.assert_close(engine.weighted_gradient(model, [prompt], [group], np.ones((1, 2))), whole)


def test_rotary_angles_are_float32():
  cos, _ = rotary.angles(jnp.array([[32001]]), (1.0,), 1.0)
  assert cos.item() == pytest.approx(0.7403, abs=1e-4)


def test_the_norm_offset_is_added_in_float32(model_folder):
  model = engine.decoder(model_folder("qwen3_5"))
  w = Weights({"n.weight": jnp.full(4, 2**-9, jnp.bfloat16)}, model.arch, model.rt)
  x = jnp.full(4, 1000.0)  # Beside which the norm's epsilon is nothing.
  np.testing.assert_allclose(w.norm("n", x), 1.00195, atol=1e-5)
  np.testing.assert_allclose(w.norm("n", x, offset=0), 2**-9, atol=1e-7)


def edited(folder, target, drop=(), **changes):
  shutil.copytree(folder, target)
  config = json.loads((target / "config.json").read_text())
  config = {key: value for key, value in config.items() if key not in drop}
  (target / "config.json").write_text(json.dumps(config | changes))
  return target


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}


@pytest.mark.parametrize(
  "settings",
  [
    {"rope_theta": 5e5, "rope_scaling": tiny.LLAMA3_ROPE},
    {"rope_parameters": tiny.LLAMA3_ROPE | {"rope_theta": 5e5}},
    {"rope_theta": 1e4, "rope_scaling": {"type": "linear", "factor": 2.0}},
    {"rope_theta": 1e4, "rope_scaling": YARN},
  ],
)
def test_rotary_settings_give_the_reference_frequencies(model_folder, tmp_path, settings):
  folder = edited(model_folder("llama3"), tmp_path / "m", ["rope_parameters"], **settings)
  arch, reference = architecture.read(folder), engine.reference(folder).model.rotary_emb
  np.testing.assert_allclose(arch.frequencies, reference.inv_freq, rtol=1e-6)
  assert arch.rotary_scale == pytest.approx(reference.attention_scaling)
  assert arch.frequencies != architecture.read(edited(folder, tmp_path / "n", settings)).frequencies


@pytest.mark.parametrize(
  ("changes", "named"),
  [
    ({"model_type": "gpt2"}, "gpt2"),
    ({"hidden_act": "gelu"}, "hidden_act"),
    ({"use_sliding_window": True}, "use_sliding_window"),
    ({"quantization_config": {"quant_method": "fp8"}}, "quantization_config"),
    ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, "dynamic"),
    ({"intermediate_size": 50}, "mlp.down_proj"),
    ({"tie_word_embeddings": True}, "lm_head.weight differs"),
  ],
)
def test_unsupported_settings_are_refused_by_name(model_folder, tmp_path, changes, named):
  with pytest.raises(UserError, match=named):
    gear_jax.load(edited(model_folder("qwen2"), tmp_path / "m", **changes))


def test_an_untied_model_needs_its_head(model_folder, tmp_path):
  with pytest.raises(UserError, match=r"lm_head\.weight is missing"):
    gear_jax.load(edited(model_folder("llama"), tmp_path / "m", tie_word_embeddings=False))


def test_biases_of_llama_are_used(tmp_path):
  folder = tiny.write_model(tmp_path, "llama", attention_bias=True, mlp_bias=True)
  prompt, group = engine.random_group(5, [4])
  expected = engine.reference_logprobs(engine.reference(folder), prompt, group[0]).detach()
  (logp,) = gear_jax.load(folder, dtype="float32").logprobs(prompt, group)
  np.testing.assert_allclose(logp, expected, atol=1e-5)


@pytest.mark.parametrize(("outer", "inner"), [(True, False), (False, True), (False, False)])
def test_tying_follows_the_reference_where_the_two_configs_disagree(tmp_path, outer, inner):
  tiny.write_multimodal(tmp_path, "qwen3_5", outer, inner)
  reference = transformers.AutoModelForImageTextToText.from_pretrained(
    tmp_path, dtype=torch.float32
  )
  prompt, group = engine.random_group(5, [4])
  (logp,) = gear_jax.load(tmp_path, dtype="float32").logprobs(prompt, group)
  expected = engine.reference_logprobs(reference, prompt, group[0]).detach()
  np.testing.assert_allclose(logp, expected, atol=1e-5)


def test_embedding_rows_without_a_token_are_never_drawn(tmp_path):
  policy = gear_jax.load(tiny.write_model(tmp_path, vocab_size=2 * tiny.VOCAB), dtype="float32")
  assert max(map(max, policy.sample([5, 6], max_new_tokens=20))) < tiny.VOCAB
  logp = policy.logprobs([5, 6], [[i] for i in range(tiny.VOCAB)])
  assert np.exp(logp).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("ids", [[], [tiny.VOCAB], [-1], [[1, 2]], "text", [1.5]])
def test_bad_ids_are_refused(model_folder, ids):
  with pytest.raises(UserError, match="token ids"):
    gear_jax.load(model_folder()).sample(ids)
