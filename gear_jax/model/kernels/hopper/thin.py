"""A few tokens times one layer of a stack of weights, which XLA would first copy out."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax import pallas as pl
from jax.pallas import mosaic_gpu as plgpu

from gear_jax import shapes
from gear_jax.model.kernels import hopper
from gear_jax.model.kernels.hopper import CORES, ROWS
from gear_jax.model.runtime import Runtime

DEPTH = 128  # Inputs read at a time.
STAGES = 4  # Reads under way in each program.


def fits(rt: Runtime, tokens: int, w_LxOxI: jax.Array) -> bool:
  _, outputs, inputs = w_LxOxI.shape
  is_stored = w_LxOxI.dtype == jnp.bfloat16
  return rt.hopper and tokens <= 128 and is_stored and outputs % ROWS == inputs % DEPTH == 0


def matmul(rt: Runtime, x_TxI: jax.Array, w_LxOxI: jax.Array, layer: jax.Array) -> jax.Array:
  """x @ w[layer].T in float32. Where the outputs are too few for all cores, the sum is split."""
  T, (_, outputs, inputs) = shapes.round_up(len(x_TxI), 8), w_LxOxI.shape
  divisors = [n for n in range(1, 9) if inputs // DEPTH % n == 0]
  S = next((n for n in divisors if n * outputs // ROWS >= CORES), divisors[-1])
  steps = inputs // DEPTH // S

  def body(x: Any, w: Any, layer: Any, y: Any) -> None:
    tile, part = lax.axis_index("tile"), lax.axis_index("part")

    def add_up(total: Any) -> jax.Array:
      def step(_: Any, w_block: Any, x_block: Any) -> None:
        plgpu.wgmma(total, w_block, x_block.transpose((1, 0)))
        plgpu.wgmma_wait(0)

      blocks = [
        plgpu.BlockSpec((ROWS, DEPTH), lambda i: (tile, part * steps + i)),
        plgpu.BlockSpec((T, DEPTH), lambda i: (0, part * steps + i)),
      ]
      run = plgpu.emit_pipeline(step, grid=(steps,), in_specs=blocks, max_concurrent_steps=STAGES)
      run(w.at[layer[0]], x)
      return total[...]

    y_OxT = pl.run_scoped(add_up, plgpu.ACC((ROWS, T), jnp.float32))
    y.at[part, :, pl.ds(tile * ROWS, ROWS)].transpose((1, 0))[...] = plgpu.layout_cast(
      y_OxT, plgpu.Layout.WGMMA_TRANSPOSED
    )

  out = jax.ShapeDtypeStruct((S, T, outputs), jnp.float32)
  padded_TxI = jnp.pad(x_TxI, [(0, T - len(x_TxI)), (0, 0)])
  call = hopper.launch(rt, body, {"tile": outputs // ROWS, "part": S}, out)
  # Additions, which XLA merges with what follows. A reduction would be a kernel of its own.
  return functools.reduce(jnp.add, call(padded_TxI, w_LxOxI, layer[None])[:, : len(x_TxI)])
