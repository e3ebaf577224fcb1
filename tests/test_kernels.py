"""Each kernel beside its plain twin, gradients included."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from gear_jax.model import attention, feedforward, rows
from gear_jax.model.kernels import cudnn, delta_rule, grouped, lone
from gear_jax.model.weights import Weights
from tests import engine

ON_GPU = jax.default_backend() == "gpu"


def normal(*shapes):
  random = np.random.default_rng(0)
  return [jnp.asarray(random.normal(size=shape), jnp.float32) for shape in shapes]


def with_gradients(function, *inputs):
  def run(*inputs):
    out, pullback = jax.vjp(function, *inputs)
    return out, pullback(jax.tree.map(lambda x: normal(x.shape)[0].astype(x.dtype), out))

  with jax.default_matmul_precision("highest"):
    return jax.jit(run)(*inputs)


def plain_attention(q, k, v, seen_BxTxS):
  k, v = (jnp.repeat(x, q.shape[2] // k.shape[2], axis=2) for x in (k, v))
  scores = jnp.where(seen_BxTxS[:, None], jnp.einsum("btnh,bsnh->bnts", q, k), -jnp.inf)
  return jnp.einsum("bnts,bsnh->btnh", jax.nn.softmax(scores), v), jax.nn.logsumexp(scores, -1)


def plain_fused(q, k, v, q_lengths, k_lengths, causal):
  """cuDNN's contract: NaN past the lengths, and a backward pass from the saved results."""
  query, key = jnp.arange(q.shape[1])[:, None], jnp.arange(k.shape[1])
  seen = (key < k_lengths[:, None, None]) & ((key <= query) | (not causal))
  real_BxT = query[:, 0] < q_lengths[:, None]

  def forward(q, k, v):
    out, log_total = plain_attention(q, k, v, seen)
    out = jnp.where(real_BxT[..., None, None], out, jnp.nan)
    results = out, jnp.where(real_BxT[:, None], log_total, jnp.nan)
    return results, (q, k, v, *results)

  def backward(saved, cotangents):
    q, k, v, out, log_total = saved
    wide, fold = jax.vjp(lambda *kv: [x.repeat(q.shape[2] // k.shape[2], 2) for x in kv], k, v)
    used, d_out = (seen & real_BxT[..., None])[:, None], cotangents[0]
    weight = jnp.exp(jnp.einsum("btnh,bsnh->bnts", q, wide[0]) - log_total[..., None])
    mean = jnp.einsum("btnh,btnh->bnt", out, d_out)[..., None]
    ds = jnp.where(used, weight * (jnp.einsum("btnh,bsnh->bnts", d_out, wide[1]) - mean), 0)
    dv = jnp.einsum("bnts,btnh->bsnh", jnp.where(used, weight, 0), d_out)
    dq = jnp.einsum("bnts,bsnh->btnh", ds, wide[0])
    return dq, *fold([jnp.einsum("bnts,btnh->bsnh", ds, q), dv])

  call = jax.custom_vjp(lambda *qkv: forward(*qkv)[0])
  call.defvjp(forward, backward)
  return call(q, k, v)


@pytest.mark.parametrize("last_layer", [False, True])
@pytest.mark.parametrize("kernel", ["blocked", "splash", "cudnn"])
def test_attention_equals_a_dense_mask(kernel, last_layer, monkeypatch):
  real_cudnn = kernel == "cudnn" and ON_GPU
  if not ON_GPU:
    monkeypatch.setattr(cudnn, "fused", plain_fused)
  rt = engine.runtime_for(attention=kernel, interpret=True)
  prompts = [range(200), range(1), range(130)]
  groups = [[range(140), range(3), range(20)], [range(5), (), range(9)], [(), (), ()]]
  packed = rows.pack(prompts, groups, 128 if kernel == "splash" else 1)
  packed = packed.replace(asking_B=packed.shared_B * (not last_layer))
  used_BxT = packed.real_BxT.copy()
  used_BxT[:, : packed.P] &= not last_layer
  (B, T), H = packed.token_BxT.shape, 128 if kernel == "splash" or real_cudnn else 8
  q, k, v = normal((B, T, 4, H), (B, T, 2, H), (B, T, 2, H))
  dtype = jnp.bfloat16 if real_cudnn else jnp.float32
  inputs = [x.astype(dtype).astype(jnp.float32) for x in (q * H**-0.5, k, v)]

  seen = np.tile(np.eye(T, dtype=bool), (B, 1, 1))
  for b, prompt in enumerate(prompts):
    shared = list(range(len(prompt) - 1))
    for first, ids in zip(packed.first_BxG[b], groups[b], strict=True):
      sequence = shared + [packed.P + first + i for i in range(len(ids))]
      seen[b][np.ix_(sequence, sequence)] = np.tri(len(sequence))

  def ours(*qkv):
    placed = jax.tree.map(jnp.asarray, packed)
    out = attention.KERNELS[kernel](rt, *(x.astype(dtype) for x in qkv), placed)
    return jnp.where(used_BxT[..., None, None], out.astype(jnp.float32), 0)

  def twin(*qkv):
    return jnp.where(used_BxT[..., None, None], plain_attention(*qkv, seen)[0], 0)

  tolerance = 1e-2 if real_cudnn else 1e-5  # bfloat16 has 8 bits.
  engine.assert_close(with_gradients(ours, *inputs), with_gradients(twin, *inputs), tolerance)


def test_the_last_layer_visits_no_block_for_the_prompt_but_its_own():
  packed = rows.pack([range(129)], [[range(64)]], 1)
  assert rows.visible_blocks(packed, 64)[0].sum(-1).tolist() == [1, 2, 3]
  last = packed.replace(asking_B=0 * packed.shared_B)
  assert rows.visible_blocks(last, 64)[0].sum(-1).tolist() == [1, 1, 3]


@pytest.mark.parametrize(("score", "weight"), [(0.0, 0.5), (0.06, 0.515)])
def test_merging_attention_parts_keeps_weight_and_derivative(score, weight, monkeypatch):
  monkeypatch.setattr(cudnn, "fused", plain_fused)
  packed = jax.tree.map(jnp.asarray, rows.pack([[1, 2]], [[[3]]], 1))
  zeros = jnp.zeros((*packed.token_BxT.shape, 1, 1))

  def output(score):
    k, v = (zeros + 20).at[0, 0].add(score), zeros.at[0, 0].set(1)
    return cudnn.attend(None, zeros + 1, k, v, packed)[0, packed.P, 0, 0]

  expected = weight, weight * (1 - weight)
  assert jax.jit(jax.value_and_grad(output))(score) == pytest.approx(expected, abs=1e-4)


def recurrent(start, tokens, **runtime):
  step = functools.partial(delta_rule.step, engine.runtime_for(**runtime))
  state, out = lax.scan(step, start, jax.tree.map(lambda x: x.swapaxes(0, 1), tokens))
  return state, out.swapaxes(0, 1)


def chunked(start, tokens):
  return delta_rule.chunked(engine.runtime_for(), start, tokens, jnp.zeros((1, 128), bool))


def delta_inputs():
  q, k, v, beta, g, start = normal(
    *[(1, 128, 2, 8)] * 2, (1, 128, 2, 6), *[(1, 128, 2)] * 2, (1, 2, 8, 6)
  )
  k /= jnp.linalg.norm(k, axis=-1, keepdims=True)
  return start, delta_rule.Tokens(q, k, v, jax.nn.sigmoid(beta), -jax.nn.softplus(g) / 8)


@pytest.mark.parametrize("case", ["random", "repeated keys", "fast decay", "zero keys"])
def test_the_chunked_delta_rule_equals_the_recurrence(case):
  start, t = delta_inputs()
  tokens = {
    "random": t,
    "repeated keys": t._replace(k=t.k[:, :1] + 0 * t.k, beta=0 * t.beta + 0.9, g=0 * t.g),
    "fast decay": t._replace(g=0 * t.g - 5),
    "zero keys": t._replace(k=0 * t.k),
  }[case]
  engine.assert_close(*(with_gradients(rule, start, tokens) for rule in (chunked, recurrent)))


def test_an_accelerators_delta_step_equals_the_cpus():
  engine.assert_close(*(recurrent(*delta_inputs(), platform=name) for name in ("gpu", "cpu")))


def test_the_inverse_is_exact_on_identical_keys():
  inverse = delta_rule.unit_lower_inverse(jnp.ones((64, 64)))
  np.testing.assert_array_equal(inverse, np.eye(64) - np.eye(64, k=-1))
  start, t = delta_inputs()
  key = jnp.zeros_like(t.k).at[..., 0].set(1)
  _, out = chunked(0 * start, delta_rule.Tokens(key, key, t.v, 0 * t.beta + 1, 0 * t.g))
  engine.assert_close(out, t.v)


def test_the_state_decays_in_float32():
  ones, beta = jnp.ones((1, 1000, 1, 1), jnp.bfloat16), jnp.zeros((1, 1000, 1))
  tokens = delta_rule.Tokens(ones, ones, ones, beta, beta + np.log(0.999))
  assert recurrent(jnp.ones((1, 1, 1, 1)), tokens)[0].item() == pytest.approx(0.3677, abs=1e-4)


@pytest.mark.parametrize(("tokens", "inputs"), [(1, 192), (2, 64 * 37), (1, 64 * 40)])
def test_a_lone_product_uses_its_own_layer(tokens, inputs):
  rt = engine.runtime_for(dtype="bfloat16", platform="cpu")
  x, w = normal((tokens, inputs), (3, 5, inputs))
  assert lone.fits(rt, tokens, rt.store(w))
  y = jax.jit(lone.matmul, static_argnums=0)(rt, x, rt.store(w), 1)
  engine.assert_close(y, np.float64(x) @ np.float64(w[1].astype(jnp.bfloat16)).T)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(("P", "R", "index"), [(768, 512, 300), (192, 96, 0)])
def test_reading_the_caches_equals_one_softmax(P, R, index, platform):
  q, *caches = normal((2, 2, 3, 2, 8), *[(2, 2, 2, P, 8)] * 2, *[(2, 2, 2, 3, R, 8)] * 2)
  shared = [P // 2, 0]
  read = jax.jit(attention.read, static_argnums=0)
  rt = engine.runtime_for(platform=platform)
  out = read(rt, q, caches[:2], jnp.array(shared), caches[2:], 1, index)
  for b, head, g in np.ndindex(q.shape[:3]):
    k, v = (
      np.concatenate([far[1, b, head, : shared[b]], near[1, b, head, g, : index + 1]])
      for far, near in (caches[::2], caches[1::2])
    )
    weight = np.exp(np.float64(q[b, head, g]) @ k.T)
    engine.assert_close(out[b, head, g], weight @ v / weight.sum(-1, keepdims=True))


def test_routing_renormalises():
  expert, share = feedforward.route(jnp.array([2, 1, 0, -1], jnp.bfloat16), 2)
  assert expert.tolist() == [0, 1]
  np.testing.assert_allclose(share, [0.7311, 0.2689], atol=1e-4)


@pytest.mark.parametrize("interpret", [False, True])
def test_grouped_matmul_equals_a_loop_and_ignores_spare_rows(interpret):
  rt = engine.runtime_for(interpret=interpret)
  expert = jnp.array([2, 0, 0, 7, 2, 0, -1, 3])  # Three belong to other devices. Expert 1 has none.
  x, w = normal((8, 128), (3, 128, 128))

  def ours(x, w):
    groups = grouped.sort(rt, expert, 3)
    y = grouped.matmul(rt, jnp.take(x, groups.source_M, 0, fill_value=np.nan), w, groups)
    return jnp.take(y, groups.row_A, 0, fill_value=0), jnp.abs(y).sum() / 1e3

  def twin(x, w):
    y = sum(jnp.where((expert == e)[:, None], x @ w[e].T, 0) for e in range(3))
    return y, jnp.abs(y).sum() / 1e3

  result = with_gradients(ours, x, w)
  engine.assert_close(result, with_gradients(twin, x, w))
  assert not result[1][1][1].any()


def test_no_token_is_dropped_when_all_choose_one_expert(model_folder):
  model = engine.decoder(model_folder("qwen3_5_moe"))
  params = {name: x[0] for name, x in model.params.items()}
  w = Weights(params, model.arch, model.rt).under("layers.0.mlp")
  (token,) = normal((1, 1, 32))
  apply = jax.jit(lambda x: feedforward.apply(w, x))
  engine.assert_close(apply(jnp.tile(token, (2, 150, 1))), jnp.tile(apply(token), (2, 150, 1)))
