"""Attention over rows in plain JAX, a block at a time, visiting only the blocks that are seen.

Memory is linear in length: the backward pass recomputes each block's weights from the saved
log-sum-exp (FlashAttention, arXiv:2205.14135). Below, `q` counts a block's queries times the query
heads of one key head, which all enter one product, and `k` a block's keys. `Q` is K times q: a CPU
shares an array among its cores along the first axis, for which there are too few key heads.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from gear_jax.model.rows import Rows, visible, visible_blocks
from gear_jax.model.runtime import Runtime, apart, exp

_HIDDEN = -1e30  # Not -inf, which gives NaN when a query sees nothing in a block.


class _Route(NamedTuple):
  """For each block of queries, with the batch's rows end to end, what it needs."""

  visits: jax.Array  # How many key blocks it sees.
  order: jax.Array  # Their indices within the row, first.
  base: jax.Array  # The index of its row's first block.
  query_Qx1: jax.Array
  start_Qx1: jax.Array
  shared: jax.Array


def attend(rt: Runtime, q: jax.Array, k: jax.Array, v: jax.Array, rows: Rows) -> jax.Array:
  """Scaled queries [B, T, N, H] over keys and values [B, T, K, H]."""
  B, T, N, H = q.shape
  K = k.shape[2]
  block = math.gcd(T, 256 if rt.platform == "cpu" else 1024)
  blocks = T // block

  def split(x: jax.Array) -> jax.Array:
    return x.reshape(B * blocks, block, K, -1, H).swapaxes(1, 2).reshape(B * blocks, K, -1, H)

  def per_query(x_BxT: jax.Array) -> jax.Array:
    return jnp.tile(jnp.repeat(x_BxT, N // K, axis=1).reshape(B * blocks, -1, 1), (K, 1))

  seen = visible_blocks(rows, block).reshape(B * blocks, blocks)
  route = _Route(
    visits=seen.sum(-1),
    order=jnp.argsort(~seen, axis=-1, stable=True),
    base=jnp.repeat(jnp.arange(B) * blocks, blocks),
    query_Qx1=per_query(jnp.broadcast_to(jnp.arange(T), (B, T))),
    start_Qx1=per_query(rows.start_BxT),
    shared=jnp.repeat(rows.shared_B, blocks),
  )
  out = _attend(rt, split(q), split(k), split(v), route)
  return out.reshape(B * blocks, K, block, -1, H).swapaxes(1, 2).reshape(q.shape)


def _pairs(rt: Runtime, a_KxqxH: jax.Array, b_KxkxH: jax.Array) -> jax.Array:
  return lax.collapse(rt.einsum("nqh,nkh->nqk", a_KxqxH, b_KxkxH), 0, 2)


def _by_head(rt: Runtime, x_Qxk: jax.Array, K: int) -> jax.Array:
  return rt.alone(x_Qxk).reshape(K, -1, x_Qxk.shape[-1])


def _scores(rt: Runtime, q_KxqxH: jax.Array, k_KxkxH: jax.Array, route: _Route, j: Any) -> Any:
  block = k_KxkxH.shape[1]
  key_k = route.order[j] * block + jnp.arange(block)
  seen_Qxk = visible(route.query_Qx1, route.start_Qx1, key_k, route.shared)
  return jnp.where(seen_Qxk, _pairs(rt, q_KxqxH, k_KxkxH), _HIDDEN)


def _forward(rt: Runtime, q: jax.Array, k: jax.Array, v: jax.Array, routes: _Route) -> tuple:
  keys, values, K = rt.store(k), rt.store(v), k.shape[1]

  def query_block(inputs: tuple[jax.Array, _Route]) -> tuple[jax.Array, jax.Array]:
    q_KxqxH, route = rt.operand(inputs[0]), inputs[1]

    def visit(j: jax.Array, carry: tuple) -> tuple:
      out_QxH, top_Qx1, total_Qx1 = carry
      at = route.base + route.order[j]
      score_Qxk = _scores(rt, q_KxqxH, keys[at], route, j)
      new_top = jnp.maximum(top_Qx1, score_Qxk.max(-1, keepdims=True))
      weight_Kxqxk, fade = _by_head(rt, exp(score_Qxk - new_top), K), exp(top_Qx1 - new_top)
      more_QxH = lax.collapse(rt.einsum("nqk,nkh->nqh", weight_Kxqxk, values[at]), 0, 2)
      total_Qx1 = total_Qx1 * fade + weight_Kxqxk.sum(-1).reshape(-1, 1)
      return out_QxH * fade + more_QxH, new_top, total_Qx1

    zero_Qx1 = jnp.zeros(route.query_Qx1.shape)
    start = zero_Qx1 + jnp.zeros(q.shape[-1]), zero_Qx1 + _HIDDEN, zero_Qx1
    out_QxH, top_Qx1, total_Qx1 = lax.fori_loop(0, route.visits, visit, start)
    out_KxqxH = (out_QxH / total_Qx1).astype(q.dtype).reshape(q_KxqxH.shape)
    return out_KxqxH, (top_Qx1 + jnp.log(total_Qx1))[:, 0]

  out, log_total = (checkpoint_name(x, "mixer") for x in lax.map(query_block, (q, routes)))
  return out, (q, k, v, routes, out, log_total)


def _backward(rt: Runtime, saved: tuple, d_out: jax.Array) -> tuple:
  q, k, v, routes, out, log_total = saved
  keys, values, K = rt.store(k), rt.store(v), k.shape[1]

  def query_block(d_kv: tuple, inputs: tuple) -> tuple[tuple, jax.Array]:
    q_KxqxH, route, out_KxqxH, log_total_Q, do_KxqxH = inputs
    mean_Qx1 = apart(out_KxqxH.astype(jnp.float32) * do_KxqxH).sum(-1).reshape(-1, 1)
    # dk and dv are built transposed, so that the large weight blocks need no transpose.
    q_KxHxq, do_KxHxq = rt.transposed(q_KxqxH, 1, 2), rt.transposed(do_KxqxH, 1, 2)
    q_KxqxH, do_KxqxH = rt.operand(q_KxqxH), rt.operand(do_KxqxH)

    def visit(j: jax.Array, carry: tuple) -> tuple:
      dq_KxqxH, (dk, dv) = carry
      at = route.base + route.order[j]
      weight_Qxk = rt.alone(exp(_scores(rt, q_KxqxH, keys[at], route, j) - log_total_Q[:, None]))
      ds_Qxk = weight_Qxk * (_pairs(rt, do_KxqxH, values[at]) - mean_Qx1)
      weight_Kxqxk, ds_Kxqxk = _by_head(rt, weight_Qxk, K), _by_head(rt, ds_Qxk, K)
      dk_KxHxk = dk[at] + rt.einsum("nhq,nqk->nhk", q_KxHxq, ds_Kxqxk)
      dv_KxHxk = dv[at] + rt.einsum("nhq,nqk->nhk", do_KxHxq, weight_Kxqxk)
      dk = lax.dynamic_update_index_in_dim(dk, dk_KxHxk, at, 0)
      dv = lax.dynamic_update_index_in_dim(dv, dv_KxHxk, at, 0)
      return dq_KxqxH + rt.einsum("nqk,nkh->nqh", ds_Kxqxk, keys[at]), (dk, dv)

    dq_KxqxH, d_kv = lax.fori_loop(0, route.visits, visit, (jnp.zeros(q_KxqxH.shape), d_kv))
    return d_kv, dq_KxqxH.astype(q.dtype)

  zeros = jnp.zeros(k.swapaxes(2, 3).shape)
  (dk, dv), dq = lax.scan(query_block, (zeros, zeros), (q, routes, out, log_total, d_out))
  return dq, dk.swapaxes(2, 3).astype(k.dtype), dv.swapaxes(2, 3).astype(v.dtype), None


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(rt: Runtime, q: jax.Array, k: jax.Array, v: jax.Array, routes: _Route) -> jax.Array:
  return _forward(rt, q, k, v, routes)[0]


_attend.defvjp(_forward, _backward)
