"""A step's lessons, laid out on the host as the arrays of its forward and backward passes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import flax.struct
import numpy as np

from gear_jax import shapes
from gear_jax.model import rows
from gear_jax.model.decoder import Decoder
from gear_jax.sampling.sampler import Completion


class Lesson(NamedTuple):
  """A prompt, completions of it, and each one's advantage. PPO is given rewards in their place."""

  prompt_P: np.ndarray
  completions: Sequence[Completion]
  advantage_G: np.ndarray


class Passes(NamedTuple):
  """How a step is cut into forward and backward passes."""

  prompts: int  # On each device.
  completions: int  # That a row has room for at their longest.
  limit: int  # The longest that a completion can be.
  group: int = 0  # Up to this many share a row if they are short enough.
  keep: Callable[[int], str] | None = None  # For a row's length. Without it, the runtime's.

  @property
  def seats(self) -> int:
    return max(self.completions, self.group)


class Batch(flax.struct.PyTreeNode):
  rows: rows.Rows
  share_BxGxR: Any  # Of the update's loss. It is 0 for padding, and for tokens that were appended.
  sampled_logp_BxGxR: Any
  advantage_BxGxR: Any
  # Only for the methods that need them.
  old_logp_BxGxR: Any = None
  reference_logp_BxGxR: Any = None
  old_value_BxGxR: Any = None
  return_BxGxR: Any = None
  keep: str = flax.struct.field(pytree_node=False, default="")  # In place of the runtime's.


def lay_out(
  model: Decoder, lessons: Sequence[Lesson], passes: Passes, per_token: bool
) -> Iterator[Batch]:
  """The batches of one update, whose shares sum to 1.

  Rows of like length go together. Fillers, which carry no loss, square the last batch.
  """
  G, shards = passes.seats, model.rt.layout.shards("batch")
  drawn = [c.drawn_R.sum() for lesson in lessons for c in lesson.completions]
  lots = [lot for lesson in lessons for lot in _lots(lesson, passes, model.alignment)]
  B = min(passes.prompts * shards, shapes.round_up(len(lots), shards))
  lengths = [len(lot.prompt_P) + sum(len(c.ids_R) for c in lot.completions) for lot in lots]
  tokens, sequences = sum(drawn), np.count_nonzero(drawn)
  for chosen in shapes.batches(lengths, B):
    real = [lots[i] for i in chosen]
    prompts = [lot.prompt_P for lot in real] + [np.zeros(1, np.int32)] * (B - len(real))
    ids: list[list[Any]] = [[()] * G for _ in range(B)]
    for group, lot in zip(ids, real, strict=False):
      group[: len(lot.completions)] = [completion.ids_R for completion in lot.completions]
    packed = rows.pack(prompts, ids, model.alignment, passes.limit)
    share, logp, advantage = np.zeros((3, B, G, packed.longest), np.float32)
    for b, lot in enumerate(real):
      for g, c in enumerate(lot.completions):
        own = b, g, slice(len(c.ids_R))
        share[own] = c.drawn_R / max(tokens if per_token else sequences * c.drawn_R.sum(), 1)
        logp[own], advantage[own] = c.logp_R, lot.advantage_G[g]
    keep = passes.keep(packed.token_BxT.shape[1]) if passes.keep else ""
    yield Batch(packed, share, logp, advantage, keep=keep)


def _lots(lesson: Lesson, passes: Passes, align: int) -> list[Lesson]:
  """Each lot repeats the prompt, so completions go, longest first, to the first that has room."""
  room = passes.completions * shapes.round_up(passes.limit, align)
  size_G = np.array([shapes.round_up(len(c.ids_R), align) for c in lesson.completions])
  lots: list[list[int]] = []
  for g in np.argsort(-size_G, stable=True).tolist():
    roomy = (lot for lot in lots if len(lot) < passes.seats and size_G[[*lot, g]].sum() <= room)
    if lot := next(roomy, None):
      lot.append(g)
    else:
      lots.append([g])
  return [
    Lesson(lesson.prompt_P, [lesson.completions[g] for g in lot], lesson.advantage_G[lot])
    for lot in map(sorted, lots)
  ]
