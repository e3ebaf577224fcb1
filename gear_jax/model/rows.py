"""A group as one row of tokens: the prompt once, then its completions end to end.

    tokens   p0 p1 p2 .  | p3 a0 a1 | p3 b0 | .  .      prompt p0..p3; completions a0..a2, b0..b1
    targets  .  .  .  .  | a0 a1 a2 | b0 b1 | .  .
             <--- P ---> <---------- C ---------->

Each completion starts from the prompt's last token, so the shared part never needs logits. A token
sees the shared part and the earlier tokens of its own completion. Dots are padding.
"""

from collections.abc import Sequence
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from gear_jax import shapes

Ids = Sequence[int] | np.ndarray


class Rows(flax.struct.PyTreeNode):
  token_BxT: Any
  position_BxT: Any
  start_BxT: Any  # Where the token's own stretch begins: 0 in the prompt; padding stands alone.
  real_BxT: Any
  shared_B: Any  # Real tokens in the shared part.
  asking_B: Any  # Those that attend: all, or none in the last layer, which only lends its keys.
  target_BxC: Any
  first_BxG: Any  # Where each completion begins, counted within C.
  length_BxG: Any
  longest: int = flax.struct.field(pytree_node=False)  # R: no completion is longer.

  @property
  def P(self) -> int:
    return self.token_BxT.shape[-1] - self.target_BxC.shape[-1]

  @property
  def asking_BxT(self) -> jax.Array:
    """Where attention's output is used."""
    index_T = jnp.arange(self.token_BxT.shape[-1])
    return self.real_BxT & ((index_T >= self.P) | (index_T < self.asking_B[:, None]))

  def by_completion(self, x_BxC: jax.Array) -> jax.Array:
    """[B, C, ...] to [B, G, R, ...]. Slots past a completion's end hold other tokens' values."""
    index_BxGxR = self.first_BxG[..., None] + jnp.arange(self.longest)
    return jax.vmap(lambda x, index: jnp.take(x, index, axis=0, mode="clip"))(x_BxC, index_BxGxR)


def visible(query: Any, start: Any, key: Any, shared: Any) -> Any:
  """Whether the token at `query`, whose stretch begins at `start`, attends to that at `key`."""
  return (key <= query) & ((key < shared) | (key >= start))


def visible_blocks(rows: Rows, block: int) -> jax.Array:
  """[B, query blocks, key blocks]: whether any query of the one sees any key of the other."""
  start_BxQxb = rows.start_BxT.reshape(len(rows.start_BxT), -1, block)
  index_Q = jnp.arange(start_BxQxb.shape[1])
  # A block whose output nobody uses sees only itself.
  busy_BxQ = rows.asking_BxT.reshape(start_BxQxb.shape).any(-1)
  shared_BxQ = jnp.where(busy_BxQ, -(-rows.shared_B[:, None] // block), 0)
  start_BxQ = jnp.where(busy_BxQ, start_BxQxb.min(-1) // block, index_Q)
  return visible(index_Q[:, None], start_BxQ[..., None], index_Q, shared_BxQ[..., None])


def sizes(
  prompts: Sequence[Ids], completions: Sequence[Sequence[Ids]], align: int
) -> tuple[int, int]:
  """The buckets P and C that hold these groups."""
  multiple = max(align, 64)
  shared = max(len(prompt) - 1 for prompt in prompts)
  packed = max(sum(shapes.round_up(len(ids), align) for ids in group) for group in completions)
  return shapes.bucket(shared, multiple, 4), packed and shapes.bucket(packed, multiple)


def pack(
  prompts: Sequence[Ids], completions: Sequence[Sequence[Ids]], align: int, limit: int = 0
) -> Rows:
  """Lays groups out on the host. A filler is a prompt of one token with empty completions.

  Args:
    align: Each completion begins at a multiple of this.
    limit: The longest that a completion could have been, so that shapes do not follow chance.
  """
  B, G = len(prompts), len(completions[0])
  P, C = sizes(prompts, completions, align)
  token, position = np.zeros((2, B, P + C), np.int32)
  start = np.tile(np.arange(P + C, dtype=np.int32), (B, 1))
  real = np.zeros((B, P + C), bool)
  target = np.zeros((B, C), np.int32)
  length = np.array([[len(ids) for ids in group] for group in completions], np.int32).reshape(B, G)
  room = -(-length // align) * align
  first = (room.cumsum(-1) - room).astype(np.int32)

  def write(b: int, at: int, ids: Ids, first_position: int) -> None:
    stretch = b, slice(at, at + len(ids))
    token[stretch], start[stretch], real[stretch] = ids, at, True
    position[stretch] = first_position + np.arange(len(ids))

  for b, (prompt, group) in enumerate(zip(prompts, completions, strict=True)):
    write(b, 0, prompt[:-1], 0)
    for at, ids in zip(first[b].tolist(), group, strict=True):
      write(b, P + at, np.append(prompt[-1], ids)[:-1], len(prompt) - 1)
      target[b, at : at + len(ids)] = ids
  shared = np.array([len(prompt) - 1 for prompt in prompts], np.int32)
  longest = min(limit or C, C)
  return Rows(token, position, start, real, shared, shared, target, first, length, longest)
