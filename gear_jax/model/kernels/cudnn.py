"""Attention over rows on GPU, from three calls of cuDNN's fused kernel.

cuDNN has no mask for "the prompt, then my own tokens". So the prompt attends to itself, while
completions attend to the prompt and to themselves apart, merged by log-sum-exp. JAX gives that
residual no gradient, so the merge has its own backward pass: cuDNN's, run on each part with the
merged output and log-sum-exp in place of the part's own, which makes it exact.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from gear_jax.model.rows import Rows
from gear_jax.model.runtime import Runtime


class _Stretch(NamedTuple):
  """Some of a row's tokens, as a batch of sequences for cuDNN."""

  take: Callable[[jax.Array], jax.Array]  # From [B, T, ...].
  restore: Callable[[jax.Array], jax.Array]  # Back to [B, T, ...].
  inside_BxT: jax.Array
  lengths: jax.Array

  def put(self, x: jax.Array, elsewhere: float = 0) -> jax.Array:
    inside = self.inside_BxT.reshape(*self.inside_BxT.shape, *[1] * (x.ndim - 2))
    return jnp.where(inside, self.restore(x), elsewhere)


def attend(rt: Runtime, q: jax.Array, k: jax.Array, v: jax.Array, rows: Rows) -> jax.Array:
  """Scaled queries [B, T, N, H] over keys and values [B, T, K, H]."""
  del rt
  return _attend(q, k, v, rows)


def fused(q: Any, k: Any, v: Any, q_lengths: Any, k_lengths: Any, causal: bool) -> Any:
  """Output [B, T, N, H] and log-sum-exp [B, N, T]. Past the lengths, both hold anything."""
  # The public wrapper rounds the log-sum-exp to bfloat16, which puts a merge up to 3% off.
  from jax._src.cudnn import fused_attention_stablehlo as cudnn

  mask = cudnn.MaskType.PADDING_CAUSAL if causal else cudnn.MaskType.PADDING
  return cudnn.dot_product_attention(
    q, k, v, q_seqlen=q_lengths, kv_seqlen=k_lengths, mask_type=mask, return_residual=True
  )


def _parts(rows: Rows) -> list[tuple[_Stretch, _Stretch, Callable]]:
  """The queries, the keys and the call of each part."""
  (B, T), P = rows.token_BxT.shape, rows.P
  index_T = jnp.arange(T)

  def padded(x: jax.Array, before: int) -> jax.Array:
    return jnp.pad(x, [(0, 0), (before, T - before - x.shape[1])] + [(0, 0)] * (x.ndim - 2))

  def part(queries: _Stretch, keys: _Stretch, causal: bool) -> tuple[_Stretch, _Stretch, Callable]:
    # cuDNN must not meet an empty sequence. What it computes for one is dropped.
    q_lengths, k_lengths = jnp.maximum(queries.lengths, 1), jnp.maximum(keys.lengths, 1)
    call = functools.partial(fused, q_lengths=q_lengths, k_lengths=k_lengths, causal=causal)
    return queries, keys, call

  in_prompt_BxT, in_completion_BxT = rows.real_BxT & (index_T < P), rows.real_BxT & (index_T >= P)
  prompt = _Stretch(lambda x: x[:, :P], lambda x: padded(x, 0), in_prompt_BxT, rows.shared_B)
  asking = prompt._replace(inside_BxT=in_prompt_BxT & rows.asking_BxT, lengths=rows.asking_B)
  if P == T:
    return [part(asking, asking, True)]

  together = _Stretch(
    take=lambda x: x[:, P:],
    restore=lambda x: padded(x, P),
    inside_BxT=in_completion_BxT & (rows.shared_B[:, None] > 0),
    lengths=(rows.first_BxG + rows.length_BxG).max(-1),
  )
  owner_BxT = (rows.first_BxG[:, None] <= index_T[:, None] - P).sum(-1) - 1
  sequence_BxT = jnp.arange(B)[:, None] * rows.first_BxG.shape[1] + owner_BxT
  apart = _Stretch(
    take=lambda x: jax.lax.collapse(rows.by_completion(x[:, P:]), 0, 2),
    restore=lambda x: x[sequence_BxT, index_T - rows.start_BxT],
    inside_BxT=in_completion_BxT,
    lengths=rows.length_BxG.reshape(-1),
  )
  return [part(asking, asking, True), part(together, prompt, False), part(apart, apart, True)]


def _forward(q: jax.Array, k: jax.Array, v: jax.Array, rows: Rows) -> tuple:
  outs, log_totals = [], []
  for queries, keys, call in _parts(rows):
    out, log_total = call(queries.take(q), keys.take(k), keys.take(v))
    outs.append(queries.put(out))
    log_totals.append(queries.put(log_total.swapaxes(1, 2), -1e30))
  log_total_BxTxN = jax.nn.logsumexp(jnp.stack(log_totals), axis=0)
  weights = (jnp.exp(log_total - log_total_BxTxN)[..., None] for log_total in log_totals)
  merged = jnp.asarray(sum(weight * out for weight, out in zip(weights, outs, strict=True)))
  # Padding has no gradient, and must not overflow either.
  log_total_BxTxN = jnp.where(rows.asking_BxT[..., None], log_total_BxTxN, 1e30)
  out, log_total = (checkpoint_name(x, "mixer") for x in (merged.astype(q.dtype), log_total_BxTxN))
  return out, (q, k, v, rows, out, log_total)


def _backward(saved: tuple, d_out: jax.Array) -> tuple:
  q, k, v, rows, out, log_total = saved
  dq, dk, dv = (jnp.zeros(x.shape) for x in (q, k, v))
  for queries, keys, call in _parts(rows):
    own, pullback = jax.vjp(call, queries.take(q), keys.take(k), keys.take(v))
    merged = queries.take(out), queries.take(log_total).swapaxes(1, 2)
    swaps = {id(old): new for old, new in zip(own, merged, strict=True)}
    leaves, structure = jax.tree.flatten(pullback)
    if not swaps.keys() <= set(map(id, leaves)):
      raise NotImplementedError("This JAX hides cuDNN's residuals. Set model.attention=blocked.")
    # Nothing then uses the part's own forward pass, and XLA removes it.
    pullback = jax.tree.unflatten(structure, [swaps.get(id(leaf), leaf) for leaf in leaves])
    d_part = queries.take(jnp.where(queries.inside_BxT[..., None, None], d_out, 0))
    cotangents = type(own)([d_part, jnp.zeros_like(merged[1])])
    d_queries, d_keys, d_values = pullback(cotangents)
    dq, dk, dv = dq + queries.put(d_queries), dk + keys.put(d_keys), dv + keys.put(d_values)
  return dq.astype(q.dtype), dk.astype(k.dtype), dv.astype(v.dtype), None


@jax.custom_vjp
def _attend(q: jax.Array, k: jax.Array, v: jax.Array, rows: Rows) -> jax.Array:
  return _forward(q, k, v, rows)[0]


_attend.defvjp(_forward, _backward)
