"""Gated DeltaNet, Qwen3.5's recurrent mixer. Completions fork the prompt's state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from gear_jax.model.architecture import Architecture
from gear_jax.model.kernels import delta_rule
from gear_jax.model.rows import Rows
from gear_jax.model.runtime import Runtime, scaled, take, write
from gear_jax.model.weights import Weights


class State(NamedTuple):
  """With leading axes [B] after a prompt, and [L, B, G] in a cache."""

  memory_Nxkxv: jax.Array
  # The convolution's inputs, [taps, channels]. Token i of a completion overwrites row i % taps.
  ring: jax.Array


def over_rows(w: Weights, x_BxTxD: jax.Array, rows: Rows) -> tuple[jax.Array, State]:
  """The mixer's output, and the state after the shared part."""
  arch, rt, P = w.arch, w.rt, rows.P
  B, T, _ = x_BxTxD.shape
  offset_BxT = jnp.arange(T) - rows.start_BxT
  lags = arch.delta_taps - 1
  mixed, tails = [], []
  inputs, all_taps = _by_head(w, w.widen("in_proj_qkv", x_BxTxD)), _taps(w)
  for u_BxTxNxH, taps in zip(inputs, _split(w.arch, all_taps), strict=True):
    padded = jnp.pad(u_BxTxNxH, [(0, 0), (lags, 0), (0, 0), (0, 0)])
    tail = jax.vmap(lambda u, end: lax.dynamic_slice_in_dim(u, end, lags))(padded, rows.shared_B)
    window = []
    for lag in range(lags, -1, -1):
      earlier = padded[:, lags - lag : lags - lag + T]
      for offset in range(lag):  # A completion's first tokens look back into the prompt.
        forked_BxT = (offset_BxT == offset) & (jnp.arange(T) >= P)
        earlier = jnp.where(forked_BxT[..., None, None], tail[:, None, offset - lag], earlier)
      window.append(earlier)
    mixed.append(_convolve(window, taps))
    tails.append(tail.reshape(B, lags, -1))
  ring = jnp.pad(jnp.concatenate(tails, -1), [(0, 0), (1, 0), (0, 0)])

  tokens = _tokens(w, x_BxTxD, mixed)
  beta, g = (jnp.where(rows.real_BxT[..., None], x, 0) for x in (tokens.beta, tokens.g))
  tokens = tokens._replace(beta=beta, g=g)
  memory = jnp.zeros((B, arch.delta_value_heads, arch.delta_key_width, arch.delta_value_width))

  def run(start: jax.Array, part: slice) -> tuple[jax.Array, jax.Array]:
    inputs = jax.tree.map(lambda x: x[:, part], (tokens, rows.real_BxT & (offset_BxT == 0)))
    return delta_rule.chunked(rt, rt.layout.constrain(start, "batch", "heads"), *inputs)

  memory, out_BxTxNxH = run(memory, slice(P))
  if T > P:
    out_BxTxNxH = jnp.concatenate([out_BxTxNxH, run(memory, slice(P, T))[1]], axis=1)
  return _output(w, checkpoint_name(out_BxTxNxH, "mixer"), x_BxTxD), State(memory, ring)


def fork(rt: Runtime, prompt: State, count: int) -> State:
  """A copy of the prompt's state, stacked over layers, for each completion."""
  memory, ring = jax.tree.map(lambda x: jnp.repeat(x[:, :, None], count, axis=2), prompt)
  return State(
    rt.layout.constrain(memory, None, "batch", None, "heads"),
    rt.layout.constrain(ring, None, "batch", None, None, "features"),
  )


def step(
  w: Weights, x_BxGxD: jax.Array, own: State, layer: jax.Array, index: jax.Array
) -> tuple[jax.Array, State]:
  """Token `index` of every completion."""
  rt, count = w.rt, w.arch.delta_taps
  new = w.widen("in_proj_qkv", x_BxGxD)[:, :, None]
  ring = write(own.ring, new, layer, 0, 0, lax.rem(index, count), 0)
  window = [take(take(ring, layer), lax.rem(index + 1 + i, count), axis=2) for i in range(count)]
  token = _tokens(w, x_BxGxD, _by_head(w, _convolve(window, _taps(w))))
  memory, out_BxGxNxH = delta_rule.step(rt, rt.alone(take(own.memory_Nxkxv, layer)), token)
  own = State(write(own.memory_Nxkxv, rt.alone(memory), layer), ring)
  return _output(w, out_BxGxNxH.astype(x_BxGxD.dtype), x_BxGxD), own


def _split(arch: Architecture, x: jax.Array) -> list[jax.Array]:
  """From [..., channels] to [..., heads, width] for each of q, k and v."""
  keys = arch.delta_key_heads * arch.delta_key_width
  heads = arch.delta_key_heads, arch.delta_key_heads, arch.delta_value_heads
  parts = zip(jnp.split(x, [keys, 2 * keys], axis=-1), heads, strict=True)
  return [part.reshape(*x.shape[:-1], count, -1) for part, count in parts]


def _by_head(w: Weights, x_BxTxF: jax.Array) -> list[jax.Array]:
  return [w.rt.layout.constrain(x, "batch", None, "heads") for x in _split(w.arch, x_BxTxF)]


def _taps(w: Weights) -> jax.Array:
  """[taps, channels], the oldest token's first."""
  return w["conv1d.weight"][:, 0].T.astype(jnp.float32)


def _convolve(window: list[jax.Array], taps: jax.Array) -> jax.Array:
  return jax.nn.silu(sum(map(scaled, window, jnp.unstack(taps))))


def _tokens(w: Weights, x_BxTxD: jax.Array, mixed: list[jax.Array]) -> delta_rule.Tokens:
  arch = w.arch

  def unit(x: jax.Array) -> jax.Array:
    """Normalised, and repeated so that value head h reads key head h // (their ratio)."""
    x = scaled(x, lax.rsqrt(jnp.sum(x * x, -1, keepdims=True) + 1e-6))
    return jnp.repeat(x, arch.delta_value_heads // arch.delta_key_heads, axis=2)

  q, k, v = unit(mixed[0]) * arch.delta_key_width**-0.5, unit(mixed[1]), mixed[2]
  beta = jax.nn.sigmoid(w.linear("in_proj_b", x_BxTxD, jnp.float32))
  rate = jax.nn.softplus(w.linear("in_proj_a", x_BxTxD, jnp.float32) + w["dt_bias"])
  g = -jnp.exp(w["A_log"].astype(jnp.float32)) * rate
  q, k, v = (x.astype(x_BxTxD.dtype) for x in (q, k, v))
  tokens = delta_rule.Tokens(q, k, v, beta, g)
  return jax.tree.map(lambda x: w.rt.layout.constrain(x, "batch", None, "heads"), tokens)


def _output(w: Weights, out_BxTxNxH: jax.Array, x_BxTxD: jax.Array) -> jax.Array:
  out_BxTxNxH = w.rt.layout.constrain(out_BxTxNxH, "batch", "tokens", "features")
  gate_BxTxF = jax.nn.silu(w.widen("in_proj_z", x_BxTxD))
  out_BxTxF = w.norm("norm", out_BxTxNxH, offset=0).reshape(gate_BxTxF.shape)
  return w.linear("out_proj", out_BxTxF * gate_BxTxF)
