"""What the generators share: their common settings, and the way from a seed to sized problems."""

import dataclasses
import functools
import random
from collections.abc import Iterator
from typing import Annotated, ClassVar, Self

import pydantic

from gear_jax.data import layout
from gear_jax.data.problems import Problem
from gear_jax.errors import UserError
from gear_jax.threads import in_threads
from gear_jax.tokenizer import Tokenizer

Range = Annotated[layout.Range, pydantic.BeforeValidator(layout.parse_range)]

_ATTEMPTS = 200


class Generator(pydantic.BaseModel, frozen=True, extra="forbid"):
  """Problem `i` depends on the settings and `i` alone, so a larger count extends a smaller one."""

  name: ClassVar[str]
  remedy: ClassVar[str]  # For settings that no problem meets.

  count: pydantic.PositiveInt
  seed: int = 0
  tokens: Range | None = None
  tokenizer: str | None = None

  @pydantic.model_validator(mode="after")
  def _has_tokenizer(self) -> Self:
    if self.tokens and not self.tokenizer:
      raise ValueError("tokens needs a tokenizer to count with. Name the model's")
    return self

  def draft(self, rng: random.Random, tokens: int | None, failures: int) -> layout.Draft | None:
    """One try at a problem with filler for `tokens`, after `failures` that were too long."""
    raise NotImplementedError

  def problems(self) -> Iterator[Problem]:
    sizer = None
    if self.tokens and self.tokenizer:
      sizer = layout.Sizer(Tokenizer(self.tokenizer), self.tokens)
    yield from in_threads(functools.partial(self._problem, sizer), range(self.count))

  def _problem(self, sizer: layout.Sizer | None, index: int) -> Problem:
    name = f"{self.name}-{self.seed}-{index}"
    rng = random.Random(name)
    target, failures = sizer.draw(rng) if sizer else None, 0
    for _ in range(_ATTEMPTS):
      if not (draft := self.draft(rng, target, failures)):
        continue
      problem = sizer.fit(draft, target) if sizer and target else draft.lay_out(list(draft.filler))
      if problem:
        where = f"generated problem {name}"
        return dataclasses.replace(problem, id=name, source=self.name, where=where)
      failures += 1
    raise UserError(f"No {self.name} problem meets these settings. {self.remedy}")


def difficulty(rng: random.Random, asked: Range | None, usual: Range, failures: int) -> int:
  """A draw from the range asked for. Only the default gives way to a length that cannot hold it."""
  if asked:
    return rng.randint(*asked)
  return max(rng.randint(*usual) - failures, 1)
