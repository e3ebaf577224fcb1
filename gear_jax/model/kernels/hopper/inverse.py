"""The delta rule's triangular inverse, with each matrix read and written once."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax import pallas as pl
from jax.pallas import mosaic_gpu as plgpu

from gear_jax.model.kernels import hopper
from gear_jax.model.kernels.hopper import ROWS
from gear_jax.model.runtime import Runtime

SHAPE = ROWS, ROWS


def unit_lower_inverse(rt: Runtime, matrix_cxc: jax.Array) -> jax.Array:
  """As `delta_rule`'s. Operands are sums of two bfloat16s, which gives 16 bits on tensor cores."""

  def body(source: Any, target: Any, matrix_parts: Any, inverse_parts: Any) -> None:
    i = lax.axis_index("i")
    matrix = plgpu.load(source.at[i], layout=plgpu.Layout.WGMMA, optimized=False)
    _share(matrix, matrix_parts)
    row, column = (lax.broadcasted_iota(jnp.int32, SHAPE, axis) for axis in (0, 1))

    def corners(x: jax.Array, level: int) -> jax.Array:
      return jnp.where((row > column) & ((row ^ column) >> level == 1), x, 0)

    inverse = (row == column).astype(jnp.float32) - corners(matrix, 0)
    for level in range(1, (ROWS - 1).bit_length()):
      _share(inverse, inverse_parts)
      # The inverse so far is block diagonal, so the corners can be picked after the product.
      inverse -= _product(corners(_product(inverse, matrix_parts), level), inverse_parts)
    target[i] = inverse

  flat = matrix_cxc.reshape(-1, *SHAPE)
  scratch = [[plgpu.SMEM(SHAPE, jnp.bfloat16)] * 2] * 2
  out = jax.ShapeDtypeStruct(flat.shape, jnp.float32)
  return hopper.launch(rt, body, {"i": len(flat)}, out, scratch)(flat).reshape(matrix_cxc.shape)


def _split(x: jax.Array) -> tuple[jax.Array, jax.Array]:
  high = x.astype(jnp.bfloat16)
  return high, (x - high.astype(jnp.float32)).astype(jnp.bfloat16)


def _share(x: jax.Array, parts: Any) -> None:
  parts[0][...], parts[1][...] = _split(x)
  plgpu.commit_smem()


def _product(a: jax.Array, b_parts: Any) -> jax.Array:
  def add_up(total: Any) -> jax.Array:
    high, low = _split(a)
    for left, right in (low, b_parts[0]), (high, b_parts[1]), (high, b_parts[0]):
      plgpu.wgmma(total, left, right)
    return total[...]

  return pl.run_scoped(add_up, plgpu.ACC(SHAPE, jnp.float32))
