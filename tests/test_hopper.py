"""The kernels for Hopper beside their twins in XLA: on such a GPU, or else in the interpreter."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gear_jax.model import attention, rows, runtime
from gear_jax.model.kernels import delta_rule
from gear_jax.model.kernels.hopper import recurrence, thin
from gear_jax.sampling import sampler
from tests import engine, tiny
from tests.test_kernels import normal, with_gradients


@pytest.fixture
def rt():
  return engine.runtime_for(dtype="bfloat16", hopper=True, interpret=not runtime.is_hopper())


def rounded(*shapes):
  return [x.astype(jnp.bfloat16) for x in normal(*shapes)]


@pytest.mark.parametrize(
  ("tokens", "outputs", "inputs"), [(8, 128, 256), (3, 64, 1408), (20, 64, 128)]
)
def test_a_thin_product_uses_its_own_layer(rt, tokens, outputs, inputs):
  x, w = rounded((tokens, inputs), (3, outputs, inputs))
  y = jax.jit(thin.matmul, static_argnums=0)(rt, x, w, 1)
  engine.assert_close(y, np.float64(x) @ np.float64(w[1]).T)


@pytest.mark.parametrize(
  ("G", "n", "H", "R", "index"), [(3, 2, 64, 96, 70), (2, 40, 128, 64, 0), (1, 4, 256, 512, 300)]
)
def test_reading_the_caches_equals_one_softmax(rt, G, n, H, R, index):
  q, *caches = rounded((2, 1, G, n, H), *[(2, 2, 1, 512, H)] * 2, *[(2, 2, 1, G, R, H)] * 2)
  q, shared_B = q * H**-0.5, jnp.array([450, 0])
  rest = shared_B, caches[2:], jnp.int32(1), jnp.int32(index)
  read = jax.jit(attention.read, static_argnums=0)
  ours, twin = (read(rt, q, caches[:2], *rest) for rt in (rt, engine.runtime_for()))
  engine.assert_close(ours, twin, 1e-2)


def test_the_walk_equals_a_scan(rt):
  start, state, fresh, fade = normal(*[(2, 1, 128, 128)] * 2, (4, 2, 1, 64, 128), (4, 2, 1, 1, 1))
  read, faded = (x / 16 for x in rounded(*[(4, 2, 1, 64, 128)] * 2))
  restart = jnp.array([[True, False], [False, False], [True, True], [False, False]])

  def through(walk, rt):
    def run(start, state, *chunks):
      return jax.tree.map(jnp.float32, walk(rt, start, state, (*chunks, restart)))

    return with_gradients(run, start, state, fresh, read, faded, jax.nn.sigmoid(fade))

  engine.assert_close(
    through(recurrence.walk, rt), through(delta_rule.walk, engine.runtime_for()), 1e-2
  )


def test_the_inverse_has_sixteen_bits(rt):
  (random,) = normal((64, 64))
  matrices = jnp.stack([random / 8, 0.9 + random / 1000, jnp.ones((64, 64))])
  exact = np.linalg.inv(np.eye(64) + np.tril(np.float64(matrices), -1))
  engine.assert_close(delta_rule.unit_lower_inverse(rt, matrices), exact, 1e-4)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
  """A model as wide as the kernels need: with them, in plain bfloat16, and in float32."""
  if not runtime.is_hopper():
    pytest.skip("needs a Hopper GPU")
  widths = dict.fromkeys(["head_dim", "linear_key_head_dim", "linear_value_head_dim"], 128)
  folder = tiny.write_model(
    tmp_path_factory.mktemp("wide"), "qwen3_5", hidden_size=128, intermediate_size=384, **widths
  )
  rounding = [engine.decoder(folder, dtype="bfloat16", hopper=hopper) for hopper in (True, False)]
  return *rounding, engine.decoder(folder)


def test_the_kernels_add_no_error_to_decoding(models):
  prompts = [engine.random_group(length, [])[0] for length in (700, 2)]

  def error(model):
    ready = model.replace(params={}).for_sampling(model.params)
    groups = sampler.sample(ready, prompts, [(0, 0, 0), (0, 0, 1)], sampler.Rules(3), 80)
    packed = rows.pack(prompts, [[c.ids_R for c in group] for group in groups], 64, 80)
    exact = jax.jit(type(model).logprobs)(models[2], packed)
    return np.abs(exact - np.array([[c.logp_R for c in group] for group in groups])).mean()

  assert error(models[0]) < 1.5 * error(models[1]) < 0.1


def test_the_kernels_add_no_error_to_the_gradient(models):
  prompt, group = engine.random_group(500, [130, 3, 70])
  ours, plain, exact = (
    engine.weighted_gradient(model, [prompt], [group], np.array([[1, -1, 0.5]]))[1]
    for model in models
  )
  for name, x in exact.items():
    errors = [np.linalg.norm(grads[name] - x) / np.linalg.norm(x) for grads in (ours, plain)]
    assert errors[0] < 2 * errors[1] + 0.01, name
