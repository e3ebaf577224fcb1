"""Softmax attention: over whole rows for prefill and training, and one token at a time."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec

from gear_jax.model import rotary
from gear_jax.model.architecture import Architecture
from gear_jax.model.kernels import blocked, cudnn, splash
from gear_jax.model.rows import Rows
from gear_jax.model.runtime import Runtime, take, write
from gear_jax.model.weights import Weights

KERNELS = {"blocked": blocked.attend, "cudnn": cudnn.attend, "splash": splash.attend}

CPU_STRETCH = 256  # Keys in a product of decoding. Longer ones run at half the speed on two cores.

Pair = tuple[jax.Array, jax.Array]  # Keys and values.


def over_rows(
  w: Weights, x_BxTxD: jax.Array, angles: rotary.Angles, rows: Rows
) -> tuple[jax.Array, Pair]:
  """The mixer's output, and the shared part's keys and values [B, K, P, H]."""
  rt = w.rt
  q, k, v, gate = _project(w, x_BxTxD, angles)
  heads = rt.layout.spec(q.shape, ("batch", None, "heads", None))
  attend = rt.per_device(
    lambda *arrays: KERNELS[rt.attention](rt, *arrays),
    in_specs=(heads, heads, heads, rt.layout.spec(q.shape[:1], ("batch",))),
    out_specs=heads,
  )
  keys, values = (rt.store(x[:, : rows.P].swapaxes(1, 2)) for x in (k, v))
  return _output(w, attend(q, k, v, rows), gate), (keys, values)


def fork(rt: Runtime, prompt: Pair, count: int, capacity: int) -> tuple[Pair, Pair]:
  """The cache that a group shares, and an empty one for each completion: [L, B, K, G, R, H]."""
  L, B, K, _, H = prompt[1].shape
  empty = jnp.zeros((L, B, K, count, capacity, H), prompt[0].dtype)
  return jax.tree.map(
    lambda x: rt.layout.constrain(x, None, "batch", "heads"), (prompt, (empty, empty))
  )


def grow(own: Pair, capacity: int) -> Pair:
  extra = [(0, 0)] * 4 + [(0, capacity - own[0].shape[4]), (0, 0)]
  return jnp.pad(own[0], extra), jnp.pad(own[1], extra)


def step(
  w: Weights,
  x_BxGxD: jax.Array,
  angles: rotary.Angles,
  prompt: Pair,
  shared_B: jax.Array,
  own: Pair,
  layer: jax.Array,
  index: jax.Array,
) -> tuple[jax.Array, Pair]:
  """Token `index` of every completion. A group's queries meet the prompt in one product."""
  rt = w.rt
  q, k, v, gate = _project(w, x_BxGxD, angles)
  B, G, K, H = k.shape

  def append(cache: jax.Array, new_BxGxKxH: jax.Array) -> jax.Array:
    return write(cache, rt.store(new_BxGxKxH.swapaxes(1, 2))[..., None, :], layer, 0, 0, 0, index)

  own = append(own[0], k), append(own[1], v)
  heads = rt.layout.spec((B, K), ("batch", "heads"))
  stacked, same = PartitionSpec(None, *heads), PartitionSpec()
  out_BxKxGxnxH = rt.per_device(
    functools.partial(read, rt),
    in_specs=(heads, stacked, PartitionSpec(heads[0]), stacked, same, same),
    out_specs=heads,
  )(q.reshape(B, G, K, -1, H).swapaxes(1, 2), prompt, shared_B, own, layer, index)
  return _output(w, out_BxKxGxnxH.swapaxes(1, 2).reshape(q.shape).astype(q.dtype), gate), own


def read(
  rt: Runtime,
  q_BxKxGxnxH: jax.Array,
  prompt: Pair,
  shared_B: jax.Array,
  own: Pair,
  layer: jax.Array,
  index: jax.Array,
) -> jax.Array:
  """One float32 softmax over both caches, merged from those over their stretches."""
  B, K, G, n, H = q_BxKxGxnxH.shape
  outs, log_totals = [], []
  for cache, length_M in (prompt, jnp.repeat(shared_B, K)), (own, jnp.full(B * K * G, index + 1)):
    keys, values = (lax.collapse(take(x, layer), 0, -2) for x in cache)
    q_MxQxH = q_BxKxGxnxH.reshape(len(length_M), -1, H)
    out_MxSxQxH, log_total_MxSxQ = _stretches(rt, q_MxQxH, keys, values, length_M)
    outs.append(out_MxSxQxH.swapaxes(0, 1).reshape(-1, B, K, G, n, H))
    log_totals.append(log_total_MxSxQ.swapaxes(0, 1).reshape(-1, B, K, G, n, 1))
  share = jax.nn.softmax(jnp.concatenate(log_totals), axis=0)
  return rt.alone(share * jnp.concatenate(outs)).sum(0)


def _stretches(
  rt: Runtime,
  q_MxQxH: jax.Array,
  keys_MxTxH: jax.Array,
  values_MxTxH: jax.Array,
  length_M: jax.Array,
) -> tuple[jax.Array, jax.Array]:
  """Outputs [M, S, Q, H] and log-sum-exps [M, S, Q] over S stretches of the keys."""
  M, T, H = keys_MxTxH.shape
  S = T // math.gcd(T, CPU_STRETCH) if rt.platform == "cpu" else 1
  keys, values = (x.reshape(M * S, -1, H) for x in (keys_MxTxH, values_MxTxH))
  score = rt.alone(rt.by_transposed(rt.alone(jnp.repeat(q_MxQxH, S, axis=0)), keys))
  filled = (jnp.arange(T) < length_M[:, None]).reshape(M * S, 1, -1)
  score = jnp.where(filled, score, -1e30)  # Finite, for a stretch that is wholly empty.
  top = rt.alone(score.max(-1, keepdims=True))
  weight = rt.alone(jnp.exp(score - top))
  total = rt.alone(weight.sum(-1, keepdims=True))
  out = rt.alone(rt.einsum("mqt,mth->mqh", weight, values)) / total
  return out.reshape(M, S, -1, H), (top + jnp.log(total)).reshape(M, S, -1)


def key_heads(arch: Architecture, rt: Runtime) -> int:
  """Key heads are repeated until each device that has query heads has one."""
  return math.lcm(arch.key_heads, rt.layout.shards("heads", arch.heads))


def _project(
  w: Weights, x_BxTxD: jax.Array, angles: rotary.Angles
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array | None]:
  """Scaled queries [B, T, N, H], keys and values [B, T, K, H], and the output's gate."""
  arch, gate = w.arch, None
  B, T, _ = x_BxTxD.shape
  q = w.widen("q_proj", x_BxTxD).reshape(B, T, arch.heads, -1)
  k, v = (w.widen(f"{x}_proj", x_BxTxD).reshape(B, T, arch.key_heads, -1) for x in "kv")
  if arch.gated_attention:
    q, gate = jnp.split(q, 2, axis=-1)
  if arch.qk_norm:
    q, k = w.norm("q_norm", q), w.norm("k_norm", k)
  q = (rotary.rotate(q.astype(jnp.float32), *angles) * arch.head_width**-0.5).astype(q.dtype)
  k = rotary.rotate(k, *angles)
  k, v = (jnp.repeat(x, key_heads(arch, w.rt) // arch.key_heads, axis=2) for x in (k, v))
  q, k, v = (w.rt.layout.constrain(x, "batch", None, "heads") for x in (q, k, v))
  return q, k, v, gate


def _output(w: Weights, out_BxTxNxH: jax.Array, gate: jax.Array | None) -> jax.Array:
  out_BxTxNxH = w.rt.layout.constrain(out_BxTxNxH, "batch", "tokens", "features")
  if gate is not None:
    out_BxTxNxH *= jax.nn.sigmoid(gate)
  return w.linear("o_proj", out_BxTxNxH.reshape(*out_BxTxNxH.shape[:2], -1))
