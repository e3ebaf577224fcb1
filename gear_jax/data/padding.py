"""Bringing a problem to length with other texts that do not give its answer away."""

import random
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gear_jax.data import layout
from gear_jax.data.funnel import Lost, Stage
from gear_jax.data.problems import Problem, Span
from gear_jax.threads import in_threads

SEPARATOR = "\n\n"
POOL_CHARACTERS = 30_000_000  # The padding comes from this much of the input's start.

# A long text is added in parts that end with a line or a sentence, so that it can end early.
_PART = re.compile(r".{1,2000}(?:\n|[.!?]\s|。|\Z)|.{1,2000}", re.DOTALL)


class Passage(NamedTuple):
  title: str  # Passages of one title never pad each other.
  text: str
  evidence: Sequence[Span] = ()


def join(problem: Problem, passages: Sequence[Passage]) -> Problem:
  """The problem with the passages, in their order, as its context."""
  return _draft(problem, passages, range(len(passages)), iter(())).lay_out()


class Padder:
  def __init__(self, sizer: layout.Sizer, others: Iterable[Passage], seed: int) -> None:
    self._sizer, self._seed = sizer, seed
    self._pool: list[tuple[str, list[tuple[str, str]]]] = []  # Titles, with (part, folded part).
    seen, size = set(), 0
    for title, text, _ in others:
      if text not in seen:
        seen.add(text)
        parts = filter(None, map(str.strip, _PART.findall(text)))
        self._pool.append((title, [(part, _fold(part)) for part in parts]))
        if (size := size + len(text)) > POOL_CHARACTERS:
          break

  def pad(self, items: Iterable[tuple[Problem, list[Passage]]], stage: Stage) -> Iterator[Problem]:
    """Streams each problem with its own passages scattered, in their order, among others."""

    def kept(padded: Problem | None) -> Problem:
      if not padded:
        raise Lost("over --tokens without any padding")
      if padded.meta["tokens"] < self._sizer.low - layout.NEAR:
        stage.notes["kept below --tokens: too little other text fits"] += 1
      return padded

    return stage.sift(kept, zip(in_threads(lambda item: self._fit(*item), items)))

  def _fit(self, problem: Problem, passages: Sequence[Passage]) -> Problem | None:
    rng = random.Random(f"{self._seed}/{problem.id}/{problem.question}")
    target = self._sizer.draw(rng)
    places = sorted(rng.random() for _ in passages)
    draft = _draft(problem, passages, places, self._filler(rng, problem, passages))
    return self._sizer.fit(draft, target)

  def _filler(
    self, rng: random.Random, problem: Problem, passages: Sequence[Passage]
  ) -> Iterator[layout.Piece]:
    titles = {passage.title for passage in passages}
    telling = [_fold(text[a:b]) for _, text, spans in passages for a, b in spans]
    # Yes and no are words of any text, and give nothing away.
    answers = {_fold(answer) for answer in problem.answers} - {"yes", "no"}
    for index in _shuffled(rng, len(self._pool)):
      (title, parts), place = self._pool[index], rng.random()
      for part, folded in parts if title not in titles else ():
        repeats_evidence = any(quote in folded for quote in telling)
        if not repeats_evidence and not any(_mentions(folded, answer) for answer in answers):
          yield layout.Piece(place, part)


def _draft(
  problem: Problem,
  passages: Sequence[Passage],
  places: Iterable[float],
  filler: Iterator[layout.Piece],
) -> layout.Draft:
  core = [layout.Piece(at, p.text, p.evidence) for at, p in zip(places, passages, strict=True)]
  return layout.Draft(problem, core, filler, SEPARATOR)


def _fold(text: str) -> str:
  return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _mentions(text: str, answer: str) -> bool:
  """`Rome` is not in `Jerome`. Only Latin letters and digits bound a word: some scripts run on."""
  return answer in text and bool(re.search(f"(?<![a-z0-9]){re.escape(answer)}(?![a-z0-9])", text))


def _shuffled(rng: random.Random, size: int) -> Iterator[int]:
  """Fisher and Yates's shuffle, done only as far as it is read."""
  moved: dict[int, int] = {}
  for position in range(size):
    other = rng.randrange(position, size)
    yield moved.get(other, other)
    moved[other] = moved.get(position, position)
