"""Attention of a few queries over one layer of a cache, of which only the filled part is read."""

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

BLOCK = 64  # Keys read at a time.
NOTHING = -1e30


def fits(width: int) -> bool:
  return width in (64, 128, 256)


def attend(
  rt: Runtime,
  q_MxQxH: jax.Array,
  keys_LxMxTxH: jax.Array,
  values_LxMxTxH: jax.Array,
  layer: jax.Array,
  length_M: jax.Array,
) -> tuple[jax.Array, jax.Array]:
  """Outputs [M, S, Q, H] and log-sum-exps [M, S, Q] over enough stretches to use all cores."""
  (M, Q, H), T = q_MxQxH.shape, keys_LxMxTxH.shape[2]
  tiles, kept = -(-Q // ROWS), min(shapes.round_up(Q, 8), ROWS)
  S = max(min(CORES * 256 // max(H, 128) // (M * tiles), T // (4 * BLOCK)), 1)

  def body(
    q: Any, k: Any, v: Any, layer: Any, length: Any, out: Any, log_total: Any, tile: Any
  ) -> None:
    s, m, rows = lax.axis_index("s"), lax.axis_index("m"), lax.axis_index("tile") * ROWS
    filled = length[m]
    blocks = lax.div(filled + BLOCK - 1, BLOCK)
    first, end = lax.div(blocks * s, S), lax.div(blocks * (s + 1), S)

    def step(i: Any, k_block: Any, v_block: Any, carry: tuple) -> tuple:
      sum_QxH, top_Q, total_Q = carry
      score_QxT = hopper.product(tile, k_block.transpose((1, 0)))
      key_QxT = (first + i[0]) * BLOCK + lax.broadcasted_iota(jnp.int32, score_QxT.shape, 1)
      score_QxT = jnp.where(key_QxT < filled, score_QxT, NOTHING)
      higher_Q = jnp.maximum(top_Q, score_QxT.max(1))
      weight_QxT = jnp.exp(score_QxT - _spread(higher_Q, BLOCK))
      fade_Q = jnp.exp(top_Q - higher_Q)
      sum_QxH = hopper.product(weight_QxT.astype(q.dtype), v_block, sum_QxH * _spread(fade_Q, H))
      return sum_QxH, higher_Q, total_Q * fade_Q + weight_QxT.sum(1)

    tile[...] = plgpu.load(q.at[m, pl.ds(rows, ROWS)], layout=plgpu.Layout.WGMMA, optimized=False)
    plgpu.commit_smem()
    sum_QxH, top_Q, total_Q = plgpu.emit_pipeline(
      step,
      grid=(end - first,),
      in_specs=[plgpu.BlockSpec((BLOCK, H), lambda i: (first + i, 0))] * 2,
      max_concurrent_steps=2,
      init_carry=(jnp.zeros((ROWS, H)), jnp.full(ROWS, NOTHING, jnp.float32), jnp.ones(ROWS)),
    )(k.at[layer[0], m], v.at[layer[0], m])
    tile[...] = (sum_QxH * _spread(1 / total_Q, H)).astype(q.dtype)
    plgpu.commit_smem()
    plgpu.copy_smem_to_gmem(tile.at[:kept], out.at[m, s, pl.ds(rows, kept)])
    log_total[m, s, pl.ds(rows, ROWS)] = top_Q + jnp.log(total_Q)
    plgpu.wait_smem_to_gmem(0)

  results = (
    jax.ShapeDtypeStruct((M, S, tiles * kept, H), q_MxQxH.dtype),
    jax.ShapeDtypeStruct((M, S, tiles * ROWS), jnp.float32),
  )
  grid, scratch = {"s": S, "m": M, "tile": tiles}, [plgpu.SMEM((ROWS, H), q_MxQxH.dtype)]
  padded = jnp.pad(q_MxQxH, [(0, 0), (0, tiles * ROWS - Q), (0, 0)])
  out, log_total = hopper.launch(rt, body, grid, results, scratch)(
    padded, keys_LxMxTxH, values_LxMxTxH, layer[None], length_M
  )
  return out[:, :, :Q], log_total[:, :, :Q]


def _spread(x_Q: jax.Array, width: int) -> jax.Array:
  return lax.broadcast_in_dim(x_Q, (ROWS, width), [0])
