"""How a model is computed: precision, kernels, layout, and what the backward pass keeps."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gear_jax.errors import UserError
from gear_jax.model.sharding import Axes, Layout

# Besides each layer's input, the values that the backward pass keeps instead of recomputing.
KEPT = {"nothing": (), "mixers": ("mixer",), "matmuls": ("mixer", "matmul")}


@dataclasses.dataclass(frozen=True)
class Runtime:
  """Static under `jit`. Nothing below asks JAX for its devices, so any platform can be lowered.

  Attributes:
    dtype: Of the operands of matrix products.
    attention: `blocked`, `cudnn` or `splash`.
    keep: A key of `KEPT`.
    widen: For a CPU without bfloat16 instructions. Weights are rounded and stored as bfloat16 all
      the same, so that the policy is the one that is exported, but multiplied as float32.
    interpret: Runs the TPU kernels in Pallas's interpreter, for tests.
  """

  layout: Layout
  platform: str = "cpu"
  dtype: str = "bfloat16"
  attention: str = "blocked"
  keep: str = "mixers"
  widen: bool = False
  interpret: bool = False

  @property
  def activations(self) -> Any:
    """XLA's CPU backend computes in float32 anyway, and would only convert back and forth."""
    return jnp.dtype("float32" if self.platform == "cpu" else self.dtype)

  @property
  def precision(self) -> lax.Precision | None:
    """Accelerators round float32 operands unless they are told not to."""
    return lax.Precision.HIGHEST if self.dtype == "float32" else None

  @property
  def is_one_cpu(self) -> bool:
    """Where products are shaped by hand. On a mesh that would hinder the partitioner."""
    return self.platform == "cpu" and self.layout.mesh.size == 1

  def for_decoding(self) -> "Runtime":
    return dataclasses.replace(self, layout=dataclasses.replace(self.layout, decoding=True))

  def store(self, x: jax.Array) -> jax.Array:
    """`x` in the compute dtype, for an array that a loop will slice or update.

    On CPU, bfloat16 is stored as its bits: JAX 0.10 would convert the whole array to float32
    to take each slice, which makes decoding ten times slower.
    """
    x = x.astype(self.dtype)
    as_bits = self.platform == "cpu" and x.dtype == jnp.bfloat16
    return lax.bitcast_convert_type(x, jnp.uint16) if as_bits else x

  def operand(self, x: jax.Array) -> jax.Array:
    """A stored array, a master weight or an activation, in the compute dtype."""
    return fetch(x).astype("float32" if self.widen else self.dtype)

  def weight(self, w: jax.Array) -> jax.Array:
    is_master = w.dtype == jnp.float32
    return lax.reduce_precision(w, 8, 7) if self.widen and is_master else self.operand(w)

  def einsum(self, spec: str, a: jax.Array, b: jax.Array, result: Any = jnp.float32) -> jax.Array:
    a, b = self.operand(a), self.operand(b)
    return jnp.einsum(spec, a, b, precision=self.precision, preferred_element_type=result)

  def by_transposed(self, a: jax.Array, b: jax.Array, result: Any = jnp.float32) -> jax.Array:
    """a @ b.mT. Given several leading axes, the CPU backend would transpose `b` in memory."""
    shape = *a.shape[:-1], b.shape[-2]
    if self.is_one_cpu:
      batch = (-1,) * (b.ndim > 2)
      b = b.reshape(*batch, *b.shape[-2:])
      a = a.reshape(*b.shape[:-2], -1, a.shape[-1])
    return self.einsum("...ti,...oi->...to", a, b, result).reshape(shape)

  def alone(self, x: jax.Array) -> jax.Array:
    """`x` in memory. Merged with a transpose or a slice, its arithmetic is slow on a CPU."""
    return lax.optimization_barrier(x) if self.is_one_cpu else x

  def transposed(self, x: jax.Array, source: int, destination: int) -> jax.Array:
    """A left operand with its contracted axis moved last.

    The CPU's fast bfloat16 product needs that in memory, and XLA would undo it if it could.
    """
    x = jnp.moveaxis(self.alone(self.operand(x)), source, destination)
    return self.alone(x) if x.dtype == jnp.bfloat16 else x

  def per_device(self, function: Callable, in_specs: Any, out_specs: Any) -> Callable:
    """For kernels, which the compiler cannot partition."""
    if self.layout.mesh.size == 1:
      return function
    return jax.shard_map(
      function, mesh=self.layout.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )


def fetch(x: jax.Array) -> jax.Array:
  """Undoes the disguise of `Runtime.store`."""
  return lax.bitcast_convert_type(x, jnp.bfloat16) if x.dtype == jnp.uint16 else x


def take(x: jax.Array, index: jax.Array, axis: int = 0) -> jax.Array:
  return lax.dynamic_index_in_dim(x, index, axis, keepdims=False, allow_negative_indices=False)


def write(stack: jax.Array, part: jax.Array, *corner: Any) -> jax.Array:
  """`stack` with `part` of one layer in it. `corner` begins with the layer."""
  corner += (0,) * (stack.ndim - len(corner))
  return lax.dynamic_update_slice(stack, part[None], corner, allow_negative_indices=False)


def exp(x: jax.Array) -> jax.Array:
  """A third faster than `jnp.exp` on a CPU."""
  return jnp.exp2(x * math.log2(math.e))


def apart(x: jax.Array) -> jax.Array:
  """`x` itself, but the CPU's kernel library cannot merge what makes it with what uses it.

  Merged, the sum of a product runs up to 90 times slower when there is one prompt.
  """
  return lax.reduce_precision(x, 8, 23)


def scaled(x: jax.Array, factor: jax.Array) -> jax.Array:
  """x * factor, with the sum in the factor's gradient kept `apart`."""
  return x * apart(jnp.broadcast_to(factor, x.shape))


def choose(layout: Layout, platform: str, dtype: str, attention: str = "auto") -> Runtime:
  """The runtime for a platform, with its tuned attention kernel unless another is named."""
  if dtype not in ("bfloat16", "float32"):
    raise UserError(f"dtype {dtype!r} is not supported. Use bfloat16 or float32.")
  usable = {"tpu": ["splash"], "gpu": ["cudnn"] if dtype == "bfloat16" else []}.get(platform, [])
  usable.append("blocked")
  if attention not in ("auto", *usable):
    raise UserError(
      f"model.attention = {attention!r} does not run on a {platform.upper()} in {dtype}. "
      f"Use auto, {' or '.join(usable)}."
    )
  widen = platform == "cpu" and dtype == "bfloat16" and not cpu_has_bfloat16()
  attention = usable[0] if attention == "auto" else attention
  return Runtime(layout, platform, dtype, attention, widen=widen)


def cpu_has_bfloat16() -> bool:
  flags = Path("/proc/cpuinfo")
  return flags.exists() and "_bf16" in flags.read_text()


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def matmul(rt: Runtime, axes: Axes, result: Any, x_BxTxI: jax.Array, w_OxI: jax.Array) -> jax.Array:
  """x @ w.T. Unlike autodiff's, its backward products have compute-dtype operands too.

  Args:
    axes: How the weight stays split while it is used. It is cast first, and then gathered.
  """
  w_OxI = rt.layout.constrain(rt.weight(w_OxI), *axes)
  if rt.is_one_cpu and w_OxI.dtype == jnp.float32 and x_BxTxI[..., 0].size <= 64:
    # The CPU's product repacks its right operand, which for a few tokens costs half of the time.
    y_OxBxT = rt.alone(rt.einsum("oi,bti->obt", w_OxI, x_BxTxI, result))
    return jnp.moveaxis(y_OxBxT, 0, -1)
  return rt.by_transposed(x_BxTxI, w_OxI, result)


def _matmul_backward(rt: Runtime, axes: Axes, _: Any, saved: Any, dy_BxTxO: jax.Array) -> tuple:
  x_BxTxI, w_OxI = saved
  gathered_OxI = rt.layout.constrain(rt.weight(w_OxI), *axes)
  dx_BxTxI = rt.einsum("bto,oi->bti", dy_BxTxO, gathered_OxI, x_BxTxI.dtype)
  if w_OxI.dtype != jnp.float32:  # Only master weights are trained.
    return dx_BxTxI, None
  if rt.is_one_cpu:
    # With no leading axis, XLA folds the transpose into the product, and widens it to float32.
    dy_1xTxO, x_1xTxI = (lax.collapse(array, 0, 2)[None] for array in (dy_BxTxO, x_BxTxI))
    return dx_BxTxI, rt.einsum("bot,bti->oi", rt.transposed(dy_1xTxO, 1, 2), x_1xTxI)
  dw_OxI = rt.einsum("bto,bti->oi", dy_BxTxO, x_BxTxI)
  return dx_BxTxI, rt.layout.constrain(dw_OxI, *axes)


matmul.defvjp(lambda *args: (matmul(*args), args[3:]), _matmul_backward)
