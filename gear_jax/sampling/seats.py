"""Retiring finished completions, so that a few long ones do not pay for a whole batch."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gear_jax.model.sharding import Layout

SHRINK = 4  # Each size is compiled, so an axis is cut to a quarter at a time.


class Seats(NamedTuple):
  """The part of a batch that goes on. Finished completions fill it up to a regular shape."""

  prompt_Sxb: jax.Array  # Counted within each of S shards, so that no cache changes its device.
  sample_Bxg: jax.Array  # Of each prompt that stays.

  @classmethod
  def fewer(cls, layout: Layout, done_BxG: np.ndarray) -> Self:
    done_SxbxG = done_BxG.reshape(layout.shards("batch"), -1, done_BxG.shape[1])
    prompt_Sxb = _staying(np.asarray(done_SxbxG.all(-1)))
    sample_Bxg = _staying(np.concatenate(np.take_along_axis(done_SxbxG, prompt_Sxb[..., None], 1)))
    return cls(*layout.put((prompt_Sxb, sample_Bxg), "batch"))

  def take(self, x: jax.Array, prompts: int, samples: int | None = None) -> jax.Array:
    """What stays of `x`, given its axis of prompts and, if it has one, its axis of samples."""
    if self.prompt_Sxb.size < x.shape[prompts]:
      x = _take_prompts(x, self.prompt_Sxb, prompts)
    return x if samples is None else _take_each(x, self.sample_Bxg, prompts, samples)


def can_shrink(layout: Layout, done_BxG: Any) -> Any:
  """Whether those that have not finished fit a smaller batch. For the host and the devices."""
  done_Sxb = done_BxG.all(-1).reshape(layout.shards("batch"), -1)
  return _can_cut(done_Sxb, done_Sxb.shape[1]) | _can_cut(done_BxG, done_BxG.shape[1])


def _cut(size: int) -> int:
  return -(-size // SHRINK)


def _can_cut(done_MxN: Any, size: int) -> Any:
  return size > 1 and (~done_MxN).sum(-1).max() <= _cut(size)


def _staying(done_MxN: np.ndarray) -> np.ndarray:
  """In each row, and in order, the indices of the unfinished and of as few others as can be."""
  size = done_MxN.shape[1]
  while _can_cut(done_MxN, size):
    size = _cut(size)
  return np.sort(np.argsort(done_MxN, stable=True)[:, :size]).astype(np.int32)


@functools.partial(jax.jit, static_argnums=2)
def _take_prompts(x: jax.Array, index_Sxb: jax.Array, axis: int) -> jax.Array:
  x = x.reshape(*x.shape[:axis], len(index_Sxb), -1, *x.shape[axis + 1 :])
  return lax.collapse(_take_each(x, index_Sxb, axis, axis + 1), axis, axis + 2)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _take_each(x: jax.Array, index_MxN: jax.Array, outer: int, inner: int) -> jax.Array:
  """For each place on the outer axis, its own choice from the inner."""
  take = functools.partial(jnp.take, axis=inner - 1, mode="clip")
  return jax.vmap(take, (outer, 0), outer)(x, index_MxN)
