"""The gated delta rule (arXiv:2412.06464): one token at a time, and its chunked equal.

    S <- exp(g) S;   S <- S + k (beta (v - S^T k))^T;   o = S^T q

The state S, the decay and the triangular inverse are always float32. A token with beta = g = 0
leaves the state as it is, which is how padding passes. Below, `c` is the tokens of a chunk, and
`k` and `v` are the widths of a key and of a value.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from gear_jax.model.runtime import Runtime

CHUNK = 64

_exact = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


class Tokens(NamedTuple):
  """Arrays of shape [B, T, N, width], and [B, T, N] for `beta` and the log-decay `g`."""

  q: jax.Array
  k: jax.Array
  v: jax.Array
  beta: jax.Array
  g: jax.Array


def step(rt: Runtime, state_kxv: jax.Array, token: Tokens) -> tuple[jax.Array, jax.Array]:
  """The new state and the output, for any leading axes. The state is read once for both."""
  q_k, k_k = rt.alone(token.q.astype(jnp.float32)), rt.alone(token.k.astype(jnp.float32))
  fade_1 = rt.alone(jnp.exp(token.g)[..., None])
  if rt.platform == "cpu":
    asked_v, held_v = jnp.unstack(_exact(jnp.stack([q_k, k_k], -2), state_kxv), axis=-2)
  else:  # A product would need the state copied out of its stack.
    asked_v, held_v = (jnp.sum(x_k[..., None] * state_kxv, -2) for x_k in (q_k, k_k))
  error_v = rt.alone(token.beta[..., None] * (token.v - fade_1 * held_v))
  state_kxv = fade_1[..., None] * state_kxv + k_k[..., None] * error_v[..., None, :]
  return state_kxv, fade_1 * asked_v + jnp.sum(q_k * k_k, -1, keepdims=True) * error_v


def longest_span(rt: Runtime) -> int:
  return CHUNK * (4 if rt.platform == "cpu" else 64)


def chunked(
  rt: Runtime, start_BxNxkxv: jax.Array, tokens: Tokens, restart_BxT: jax.Array
) -> tuple[jax.Array, jax.Array]:
  """The final state and all outputs. Where `restart` is set, the state goes back to `start`.

  A restart must fall on the first token of a chunk. Chunks are prepared a span at a time, and the
  backward pass keeps one state per span.
  """
  B, T = restart_BxT.shape
  per_span = math.gcd(T, longest_span(rt)) // CHUNK

  def to_spans(x_BxTxN: jax.Array) -> jax.Array:  # [spans, chunks, B, N, c, ...]
    x = x_BxTxN.reshape(B, -1, per_span, CHUNK, *x_BxTxN.shape[2:])
    return jnp.moveaxis(x, (0, 3), (2, 4))

  restarts = restart_BxT[:, ::CHUNK].T.reshape(-1, per_span, B)
  recomputed = jax.checkpoint(functools.partial(_span, rt, start_BxNxkxv), prevent_cse=False)

  def span(state: jax.Array, inputs: tuple) -> tuple[jax.Array, jax.Array]:
    # Without the name, the layer's backward pass would run every span just to find these states.
    return recomputed(checkpoint_name(state, "mixer"), inputs)

  state, out = lax.scan(span, start_BxNxkxv, (jax.tree.map(to_spans, tokens), restarts))
  return state, jnp.moveaxis(out, (2, 4), (0, 3)).reshape(tokens.v.shape)


def _span(
  rt: Runtime, start: jax.Array, state: jax.Array, inputs: tuple[Tokens, jax.Array]
) -> tuple[jax.Array, jax.Array]:
  (q_cxk, k_cxk, v_cxv, beta_c, g_c), restarts = inputs

  def dot(spec: str, a: jax.Array, b: jax.Array) -> jax.Array:
    a, b = a.astype(rt.activations), b.astype(rt.activations)
    return jnp.einsum(spec, a, b, precision=rt.precision, preferred_element_type=jnp.float32)

  sum_cx1 = jnp.cumsum(g_c, -1)[..., None]
  last_1x1, beta_cx1 = sum_cx1[..., -1:, :], beta_c[..., None]
  # Masked before the exponential, which would overflow above the diagonal.
  causal_cxc = jnp.tri(CHUNK, dtype=bool)
  decay_cxc = jnp.exp(jnp.where(causal_cxc, sum_cx1 - sum_cx1.mT, -jnp.inf))
  inverse_cxc = unit_lower_inverse(beta_cx1 * dot("...ik,...jk->...ij", k_cxk, k_cxk) * decay_cxc)
  # What each token writes is `fresh - read @ S`, for the state S at the start of its chunk.
  fresh_cxv = dot("...ij,...jv->...iv", inverse_cxc * beta_cx1.mT, v_cxv)
  read_cxk = dot("...ij,...jk->...ik", inverse_cxc * (beta_cx1 * jnp.exp(sum_cx1)).mT, k_cxk)
  faded_cxk = k_cxk * jnp.exp(last_1x1 - sum_cx1)

  def chunk(state_kxv: jax.Array, inputs: tuple) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    fresh, read, faded, fade, restart_B = inputs
    state_kxv = jnp.where(restart_B[:, None, None, None], start, state_kxv)
    write_cxv = fresh - dot("...ck,...kv->...cv", read, state_kxv)
    after_kxv = state_kxv * fade + dot("...ck,...cv->...kv", faded, write_cxv)
    return after_kxv, (state_kxv.astype(rt.activations), write_cxv.astype(rt.activations))

  read_cxk, faded_cxk = read_cxk.astype(rt.activations), faded_cxk.astype(rt.activations)
  per_chunk = fresh_cxv, read_cxk, faded_cxk, jnp.exp(last_1x1), restarts
  state, seen = lax.scan(chunk, state, per_chunk)
  before_kxv, write_cxv = seen
  out_cxv = jnp.exp(sum_cx1) * dot("...ck,...kv->...cv", q_cxk, before_kxv)
  score_cxc = dot("...ik,...jk->...ij", q_cxk, k_cxk) * decay_cxc
  return state, (out_cxv + dot("...ij,...jv->...iv", score_cxc, write_cxv)).astype(v_cxv.dtype)


@jax.custom_vjp
def unit_lower_inverse(matrix_cxc: jax.Array) -> jax.Array:
  """The inverse of I + (the strictly lower part of `matrix`), by doubling exact diagonal blocks.

  The shorter product (I - L)(I + L^2)(I + L^4)... fails on repeated tokens, by a factor of 1e8.
  """
  size = matrix_cxc.shape[-1]
  row, column = jnp.arange(size)[:, None], jnp.arange(size)

  def corners(block: int) -> jax.Array:
    below = (row // (2 * block) == column // (2 * block)) & (row // block > column // block)
    return jnp.where(below, matrix_cxc, 0)

  inverse = jnp.eye(size) - corners(1)
  for level in range(1, (size - 1).bit_length()):
    inverse -= _exact(_exact(inverse, corners(2**level)), inverse)
  return inverse


unit_lower_inverse.defvjp(
  lambda matrix: (unit_lower_inverse(matrix),) * 2,
  lambda inverse, d: (-jnp.tril(_exact(_exact(inverse.mT, d), inverse.mT), -1),),
)
