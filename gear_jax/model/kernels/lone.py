"""A token or two times one layer of a stack of bfloat16 weights, on a CPU.

XLA's own product first copies the layer out and widens it, which takes longer than multiplying.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from gear_jax.model.runtime import Runtime

LANES = 64  # A piece of a row is a multiple of this long.
PIECES = 32  # At most. Each is a term in the compiled loop.


def fits(rt: Runtime, tokens: int, w_LxOxI: jax.Array) -> bool:
  is_stored = w_LxOxI.dtype == jnp.uint16
  return rt.is_one_cpu and tokens <= 2 and is_stored and w_LxOxI.shape[2] % LANES == 0


def matmul(rt: Runtime, x_TxI: jax.Array, w_LxOxI: jax.Array, layer: jax.Array) -> jax.Array:
  """x @ w[layer].T in float32. XLA makes one vector loop of the slices, products and additions."""
  _, outputs, inputs = w_LxOxI.shape
  pieces = next(n for n in range(PIECES, 0, -1) if inputs // LANES % n == 0)
  width, x_TxI = inputs // pieces, rt.alone(x_TxI.astype(jnp.float32))

  def piece(at: int) -> jax.Array:
    corner, shape = (layer, 0, at), (1, outputs, width)
    bits = lax.dynamic_slice(w_LxOxI, corner, shape, allow_negative_indices=False)
    w = lax.bitcast_convert_type(bits[0].astype(jnp.uint32) << 16, jnp.float32)
    return w[:, None] * x_TxI[:, at : at + width]

  sums_OxTxW = rt.alone(functools.reduce(jnp.add, map(piece, range(0, inputs, width))))
  return rt.alone(sums_OxTxW.sum(-1)).T
