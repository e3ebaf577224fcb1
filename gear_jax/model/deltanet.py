"""Gated DeltaNet, Qwen3.5's recurrent mixer. Completions fork the prompt's state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from gear_jax.model.kernels import delta_rule
from gear_jax.model.rows import Rows
from gear_jax.model.runtime import Runtime, scaled
from gear_jax.model.weights import Weights


class State(NamedTuple):
  """With leading axes [B] after a prompt, and [L, B, G] in a cache."""

  memory_Nxkxv: jax.Array
  tails: list[jax.Array]  # The convolution's last inputs for q, k and v: [taps - 1, heads, width].


def over_rows(w: Weights, x_BxTxD: jax.Array, rows: Rows) -> tuple[jax.Array, State]:
  """The mixer's output, and the state after the shared part."""
  arch, rt, P = w.arch, w.rt, rows.P
  B, T, _ = x_BxTxD.shape
  offset_BxT = jnp.arange(T) - rows.start_BxT
  lags = arch.delta_taps - 1
  mixed, tails = [], []
  for u_BxTxNxH, taps in _inputs(w, x_BxTxD):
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
    tails.append(tail)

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
  return _output(w, checkpoint_name(out_BxTxNxH, "mixer"), x_BxTxD), State(memory, tails)


def fork(rt: Runtime, prompt: State, count: int) -> State:
  """A copy of the prompt's state, stacked over layers, for each completion."""
  memory, tails = jax.tree.map(lambda x: jnp.repeat(x[:, :, None], count, axis=2), prompt)
  return State(
    rt.layout.constrain(memory, None, "batch", None, "heads"),
    [rt.layout.constrain(tail, None, "batch", None, None, "heads") for tail in tails],
  )


def step(w: Weights, x_BxGxD: jax.Array, own: State, layer: jax.Array) -> tuple[jax.Array, State]:
  """One token of every completion."""
  state = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, layer, keepdims=False), own)
  mixed, tails = [], []
  for (u_BxGxNxH, taps), tail in zip(_inputs(w, x_BxGxD), state.tails, strict=True):
    window = [*jnp.unstack(tail, axis=2), u_BxGxNxH]
    mixed.append(_convolve(window, taps))
    tails.append(jnp.stack(window[1:], axis=2))
  memory, out_BxGxNxH = delta_rule.step(w.rt.alone(state.memory_Nxkxv), _tokens(w, x_BxGxD, mixed))
  new = State(w.rt.alone(memory), tails)
  own = jax.tree.map(lambda x, part: lax.dynamic_update_index_in_dim(x, part, layer, 0), own, new)
  return _output(w, out_BxGxNxH.astype(x_BxGxD.dtype), x_BxGxD), own


def _inputs(w: Weights, x_BxTxD: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
  """For q, k and v: the convolution's input [B, T, heads, width] and taps [heads, width, taps]."""
  arch = w.arch
  keys = arch.delta_key_heads * arch.delta_key_width
  inputs = jnp.split(w.widen("in_proj_qkv", x_BxTxD), [keys, 2 * keys], axis=-1)
  taps = jnp.split(w["conv1d.weight"], [keys, 2 * keys])
  heads = arch.delta_key_heads, arch.delta_key_heads, arch.delta_value_heads
  return [
    (
      w.rt.layout.constrain(u.reshape(*u.shape[:2], count, -1), "batch", None, "heads"),
      tap.reshape(count, -1, arch.delta_taps),
    )
    for u, tap, count in zip(inputs, taps, heads, strict=True)
  ]


def _convolve(window: list[jax.Array], taps: jax.Array) -> jax.Array:
  return jax.nn.silu(sum(map(scaled, window, jnp.unstack(taps.astype(jnp.float32), axis=-1))))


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
