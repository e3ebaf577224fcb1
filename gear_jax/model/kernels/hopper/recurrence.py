"""The delta rule's walk from chunk to chunk, with the state in registers, and its gradient."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax import pallas as pl
from jax.pallas import mosaic_gpu as plgpu

from gear_jax.model.kernels import hopper
from gear_jax.model.kernels.hopper import ROWS
from gear_jax.model.runtime import Runtime


def fits(key_width: int, value_width: int) -> bool:
  return key_width in (64, 128) and value_width % ROWS == 0


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def walk(rt: Runtime, start_kxv: jax.Array, state_kxv: jax.Array, chunks: tuple) -> tuple:
  """What `delta_rule.walk` gives."""
  fresh_cxv, read_cxk, faded_cxk, fade_1x1, restart_B = chunks
  inputs = fresh_cxv.mT, read_cxk, faded_cxk
  state_vxk, _, before_vxk, write_vxc = _walk(
    rt, state_kxv.mT, start_kxv.mT, fade_1x1, restart_B, inputs
  )
  return state_vxk.mT, (before_vxk.mT, write_vxc.mT)


def _forward(rt: Runtime, start_kxv: jax.Array, state_kxv: jax.Array, chunks: tuple) -> tuple:
  result = walk(rt, start_kxv, state_kxv, chunks)
  return result, (chunks[1:], result[1])


def _backward(rt: Runtime, saved: tuple, cotangents: tuple) -> tuple:
  """The state's gradient follows the same rule from the end, with `read` and `faded` swapped."""
  (read_cxk, faded_cxk, fade_1x1, restart_B), (before_kxv, write_cxv) = saved
  d_state_kxv, (d_before_kxv, d_write_cxv) = cotangents
  inputs = d_write_cxv.mT, faded_cxk, read_cxk, d_before_kxv.mT
  d_state_vxk, d_start_vxk, d_after_vxk, d_fresh_vxc = _walk(
    rt, d_state_kxv.mT, jnp.zeros_like(d_state_kxv.mT), fade_1x1, restart_B, inputs
  )
  d_read_cxk = -(d_fresh_vxc.mT @ before_kxv.mT)
  d_faded_cxk = write_cxv @ d_after_vxk
  d_fade_1x1 = jnp.sum(d_after_vxk.astype(jnp.float32) * before_kxv.mT, (-2, -1), keepdims=True)
  d_chunks = d_fresh_vxc.mT.astype(jnp.float32), d_read_cxk, d_faded_cxk, d_fade_1x1, None
  return d_start_vxk.mT, d_state_vxk.mT, d_chunks


walk.defvjp(_forward, _backward)


def _walk(
  rt: Runtime,
  state_vxk: jax.Array,
  start_vxk: jax.Array,
  fade_1x1: jax.Array,
  restart_B: jax.Array,
  inputs: tuple,
) -> tuple:
  """The last state, the sum of those that restarts dropped, and each chunk's state and write.

  A fourth input is added to the state, and makes this the backward pass.
  """
  (count, B, N, V, c), K = inputs[0].shape, state_vxk.shape[-1]
  backward, dtype = len(inputs) == 4, inputs[1].dtype

  def body(state: Any, start: Any, fade: Any, restart: Any, *refs: Any) -> None:
    b, n, rows = lax.axis_index("b"), lax.axis_index("n"), lax.axis_index("rows")
    own = b, n, pl.ds(rows * ROWS, ROWS)
    *read, last, dropped, states, writes, state_out, write_out = refs

    def load(ref: Any) -> jax.Array:
      return plgpu.load(ref.at[own], layout=plgpu.Layout.WGMMA, optimized=False)

    def at(i: jax.Array) -> jax.Array:
      return count - 1 - i if backward else i

    def restarted(i: jax.Array, s_vxk: jax.Array) -> jax.Array:
      def again() -> jax.Array:
        dropped[own] = load(dropped) + s_vxk
        return load(start)

      return lax.cond(restart[b, i] != 0, again, lambda: s_vxk)

    def step(index: tuple, given: Any, ask: Any, tell: Any, *rest: Any) -> jax.Array:
      i, (*extra, s_vxk) = at(index[0]), rest
      s_vxk = s_vxk if backward else restarted(i, s_vxk)
      held_vxc = hopper.product(s_vxk.astype(dtype), ask.transpose((1, 0)))
      write_vxc = given[...].astype(jnp.float32) + (held_vxc if backward else -held_vxc)
      plgpu.wait_smem_to_gmem(0, wait_read_only=True)
      state_out[...], write_out[...] = s_vxk.astype(dtype), write_vxc.astype(dtype)
      s_vxk *= fade[b, n, i]
      if backward:
        s_vxk += extra[0][...].astype(jnp.float32)
      plgpu.commit_smem()  # Also keeps the reads above ahead of the next copies into their slot.
      plgpu.copy_smem_to_gmem(state_out, states.at[i, *own])
      plgpu.copy_smem_to_gmem(write_out, writes.at[i, *own])
      if not backward:
        return hopper.product(write_vxc.astype(dtype), tell, s_vxk)
      return restarted(i, hopper.product((-write_vxc).astype(dtype), tell, s_vxk))

    def block(shape: tuple[int, int], row: Any) -> Any:
      return plgpu.BlockSpec((None, None, None, *shape), lambda i: (at(i), b, n, row, 0))

    vxc, vxk, cxk = block((ROWS, c), rows), block((ROWS, K), rows), block((c, K), 0)
    dropped[own] = plgpu.layout_cast(jnp.zeros((ROWS, K)), plgpu.Layout.WGMMA)
    last[own] = plgpu.emit_pipeline(
      step,
      grid=(count,),
      in_specs=[vxc, cxk, cxk, vxk][: len(inputs)],
      max_concurrent_steps=3,
      init_carry=load(state),
    )(*read)
    plgpu.wait_smem_to_gmem(0)

  results = [jax.ShapeDtypeStruct(state_vxk.shape, jnp.float32)] * 2
  results += [jax.ShapeDtypeStruct((count, B, N, V, width), dtype) for width in (K, c)]
  scalars = jnp.moveaxis(fade_1x1[..., 0, 0], 0, -1), restart_B.T.astype(jnp.int32)
  scratch = [plgpu.SMEM((ROWS, width), dtype) for width in (K, c)]
  call = hopper.launch(rt, body, {"b": B, "n": N, "rows": V // ROWS}, results, scratch)
  return call(state_vxk, start_vxk, *scalars, *inputs)
