"""A view of some of the weights, with the two operations that every block uses."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from gear_jax.model import runtime
from gear_jax.model.architecture import Architecture
from gear_jax.model.kernels import lone
from gear_jax.model.sharding import Axes

Params = dict[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class Weights:
  params: Params
  arch: Architecture
  rt: runtime.Runtime
  prefix: str = ""
  layer: jax.Array | None = None  # Where `params` are whole stacks, the one to use.

  def __getitem__(self, name: str) -> jax.Array:
    x = self.params[self.prefix + name]
    return x if self.layer is None else runtime.take(x, self.layer)

  def __contains__(self, name: str) -> bool:
    return self.prefix + name in self.params

  def under(self, name: str) -> "Weights":
    return dataclasses.replace(self, prefix=f"{self.prefix}{name}.")

  def linear(self, name: str, x_BxTxI: jax.Array, result: Any = None) -> jax.Array:
    """A projection, with its bias and its LoRA adapter if it has them."""
    w, result = self.under(name), result or self.rt.activations
    stored = self.arch.weights()[f"{w.prefix}weight"].axes[-2:]
    outputs, inputs = (None if axis == "width" else axis for axis in stored)
    y_BxTxO = w._matmul("weight", (outputs, inputs), result, x_BxTxI)
    if "lora_a" in w:
      low_BxTxr = w._matmul("lora_a", (None, inputs), result, x_BxTxI)
      y_BxTxO += w._matmul("lora_b", (outputs, None), result, low_BxTxr)
    if "bias" in w:
      y_BxTxO = (y_BxTxO + w["bias"]).astype(result)
    return checkpoint_name(y_BxTxO, "matmul")

  def widen(self, name: str, x_BxTxD: jax.Array) -> jax.Array:
    """A projection out of the residual stream."""
    return self.rt.layout.constrain(self.linear(name, x_BxTxD), "batch", "tokens", "features")

  def norm(self, name: str, x: jax.Array, offset: float | None = None) -> jax.Array:
    """RMS norm over the last axis, in float32."""
    scale = self[f"{name}.weight"].astype(jnp.float32)
    scale += self.arch.norm_offset if offset is None else offset
    x32 = x.astype(jnp.float32)
    rms = jax.lax.rsqrt(jnp.mean(x32 * x32, -1, keepdims=True) + self.arch.norm_epsilon)
    return runtime.scaled(runtime.scaled(x32, rms), scale).astype(x.dtype)

  def _matmul(self, name: str, axes: Axes, result: Any, x_BxTxI: jax.Array) -> jax.Array:
    (B, T, _), rt, stack = x_BxTxI.shape, self.rt, self.params[self.prefix + name]
    if self.layer is not None and lone.fits(rt, B * T, stack):
      y_TxO = lone.matmul(rt, rt.operand(x_BxTxI).reshape(B * T, -1), stack, self.layer)
      return y_TxO.reshape(B, T, -1).astype(result)
    return runtime.matmul(rt, axes, result, x_BxTxI, self[name])
