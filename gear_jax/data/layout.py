"""Laying pieces of text out as one context of a wanted length, with the evidence kept in place."""

import dataclasses
import itertools
import operator
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gear_jax.data.problems import Problem, Span
from gear_jax.data.prompts import PromptBuilder
from gear_jax.errors import UserError
from gear_jax.tokenizer import Tokenizer

Range = tuple[int, int]  # Both ends included.

NEAR = 64  # Tokens by which a narrow range may be missed, since pieces are never cut.
_SKIPS = 20


def parse_range(text: object) -> Range:
  """Reads `7` or `10:20`."""
  ends = str(text).split(":")
  if len(ends) > 2 or not all(map(str.isdecimal, ends)) or not 0 < int(ends[0]) <= int(ends[-1]):
    raise UserError(f"{text!r} is not a range. Write N or LOW:HIGH, with 0 < LOW <= HIGH.")
  return int(ends[0]), int(ends[-1])


class Piece(NamedTuple):
  place: float  # Pieces are laid out in this order.
  text: str
  evidence: Sequence[Span] = ()  # In characters of `text`.
  heading: str = ""  # Written once above neighbours that share it.


def whole(text: str, is_evidence: bool = True) -> Sequence[Span]:
  return ((0, len(text)),) if is_evidence else ()


@dataclasses.dataclass(frozen=True)
class Draft:
  """A problem whose context is still to be laid out: all of `core`, and the start of `filler`."""

  problem: Problem
  core: list[Piece]
  filler: Iterator[Piece]
  separator: str

  def lay_out(self, filler: Sequence[Piece] = ()) -> Problem:
    parts: list[str] = []
    evidence, position, above = [], 0, ""
    for _, text, spans, heading in sorted([*self.core, *filler], key=operator.itemgetter(0)):
      if heading != above:
        above = heading
        parts.append(f"\n{heading}" if parts else heading)
        position += len(parts[-1]) + len(self.separator)
      if spans:
        evidence += [(position + start, position + end) for start, end in spans]
      parts.append(text)
      position += len(text) + len(self.separator)
    context = self.separator.join(parts)
    return dataclasses.replace(self.problem, context=context, evidence=tuple(sorted(evidence)))


class Sizer:
  """Fills drafts to lengths in a range. A length is that of the whole prompt, as trainers count."""

  def __init__(self, tokenizer: Tokenizer, tokens: Range) -> None:
    self.low, self.high = tokens
    # Thinking changes the chat template's length. The longer form fits both.
    thinking = max(True, False, key=lambda on: len(tokenizer.encode_chat("", on)[0]))
    self._builder = PromptBuilder(tokenizer, thinking=thinking)

  def draw(self, rng: random.Random) -> int:
    return rng.randint(self.low, self.high)

  def measure(self, problem: Problem) -> int:
    message, _ = self._builder.message(problem)
    return len(self._builder.tokenizer.encode_chat(message, self._builder.thinking)[0])

  def fit(self, draft: Draft, target: int) -> Problem | None:
    """The draft at about `target` tokens, never over the range. None if its core alone is over.

    Tokenising is most of the cost, so the amount of filler is extrapolated from short probes and
    the whole text is counted once or twice. `meta["tokens"]` is the exact count.
    """
    best = draft.lay_out()
    bare = best_length = self.measure(best)
    if bare > self.high:
      return None
    slack = target // 100
    least, most = max(self.low, target - slack), min(self.high, target + slack)
    aim = (least + most) // 2
    filler: list[Piece] = []
    lengths: dict[str, int] = {}  # Coarse filler comes back to a text that was too long.
    fits, too_many, count, skipped = 0, None, 1, 0
    while best_length < least:
      filler += itertools.islice(draft.filler, max(count - len(filler), 0))
      count = min(count, len(filler))
      if count <= fits:
        break
      problem = draft.lay_out(filler[:count])
      length = lengths[problem.context] = lengths.get(problem.context) or self.measure(problem)
      # Coarse filler may overshoot the target in order to reach the range.
      if length <= most or (length <= self.high and count == fits + 1):
        best, best_length, fits = problem, length, count
      elif count > fits + 1:
        too_many = count
      elif self.low - best_length > NEAR and skipped < _SKIPS:
        del filler[fits]  # This piece is too long for the gap, which a later one may fill.
        too_many, skipped = None, skipped + 1
      else:
        break
      guess = count * (aim - bare) // max(length - bare, 1)
      guess = guess if guess <= 16 * count else min(16 * count, guess // 6)
      count = max(guess if too_many is None else min(guess, too_many - 1), fits + 1)
    return dataclasses.replace(best, meta=best.meta | {"tokens": best_length})
