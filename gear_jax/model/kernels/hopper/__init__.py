"""Pallas kernels for Hopper GPUs (H100, H200), in bfloat16. Other chips run their twins in XLA."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import pallas as pl
from jax.pallas import mosaic_gpu as plgpu

from gear_jax.model.runtime import Runtime

ROWS = 64  # Of the left operand of a tensor-core product.
CORES = 128  # Programs that it takes to keep the memory busy.


def launch(
  rt: Runtime, body: Callable, grid: dict[str, int], out: Any, scratch: Any = ()
) -> Callable:
  """`body` is given references to the inputs, the outputs and the scratch memory."""
  return plgpu.kernel(
    body,
    out_type=out,
    scratch_types=scratch,
    grid=tuple(grid.values()),
    grid_names=tuple(grid),
    compiler_params=plgpu.CompilerParams(approx_math=True),
    interpret=plgpu.InterpretGPUParams(detect_races=True) if rt.interpret else None,
  )


def product(a: Any, b: Any, onto: jax.Array | None = None) -> jax.Array:
  """onto + a @ b in float32, inside a kernel. `b` is in shared memory."""
  if onto is not None:
    return pl.run_state(lambda total: plgpu.wgmma(total, a, b))(plgpu.ACC.init(onto))

  @functools.partial(pl.run_scoped, total=plgpu.ACC((a.shape[0], b.shape[1]), jnp.float32))
  def result(total: Any) -> jax.Array:
    plgpu.wgmma(total, a, b)
    return total[...]

  return result
