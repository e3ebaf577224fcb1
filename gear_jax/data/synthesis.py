"""Questions from documents, in the paper's three stages: analyse, write from a few chunks, verify.

The chunks are drawn before the question exists, so they are its evidence by construction.
"""

import dataclasses
import hashlib
import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import pydantic

from gear_jax.backends.messages import Reply
from gear_jax.data import documents, layout, padding, writer
from gear_jax.data.documents import Document
from gear_jax.data.funnel import Funnel, Lost, Stage
from gear_jax.data.problems import Problem, Span
from gear_jax.errors import UserError
from gear_jax.rewards import answers

CHUNK = 1024  # Characters.
_SHORTEST = 200  # Characters that a question can be asked about.
_SAMPLED_CHUNKS = 6  # How many the analysis sees, so that any server can take it.
_QUESTION_TOKENS = 128  # Room kept for a question that is not yet written.
_KINDS = ("fact", "number", "cause", "comparison")

ANALYSE = """\
{excerpts}

These excerpts are from one document. Decide whether reading questions with short, factual \
answers can be written about it. Prose that states facts, figures, causes or comparisons is \
suitable. Tables, listings, menus, advertisements and code are not.

Reply with one JSON object that has two keys:
"suitable": true or false
"types": a list of the kinds of question that fit, out of fact, number, cause and comparison"""

WRITE = """\
{excerpts}

Write one question that these excerpts settle, of this kind if they allow it: {kind}. It will be \
asked about a much longer text, so it must name its subject and never speak of "the excerpt". \
Where it can, it should need every excerpt. Its answer must be one number or one short name or \
phrase, never yes or no.

Reply with one JSON object that has three keys:
"question": the question
"quotes": a list of one to three passages that prove the answer, copied letter for letter
"answer": the answer alone"""


class _Analysis(pydantic.BaseModel):
  suitable: bool
  types: list[str] = []


class _Question(pydantic.BaseModel, coerce_numbers_to_str=True, str_strip_whitespace=True):
  question: str = pydantic.Field(min_length=1)
  quotes: list[str] = pydantic.Field(min_length=1, max_length=3)
  answer: str = pydantic.Field(min_length=1)


@dataclasses.dataclass(frozen=True)
class _Draw:
  id: str
  document: Document
  chunks: list[Span]
  kind: str


@dataclasses.dataclass
class Synthesis:
  """One run over a user's documents.

  Attributes:
    sizer: If given, long documents are split and short ones padded with the others.
    per_document: How many questions are tried for each document.
    evidence: What becomes the key region: the drawn chunks, as in the paper, or the quotations.
  """

  model: writer.Writer
  funnel: Funnel
  sizer: layout.Sizer | None = None
  per_document: int = 1
  evidence: Literal["chunks", "quotes"] = "chunks"
  seed: int = 0
  _seen: set[bytes] = dataclasses.field(default_factory=set)

  def run(
    self, paths: Sequence[str], field: str | None = None, count: int | None = None
  ) -> Iterator[Problem]:
    """Streams problems until the documents run out, or `count` are made."""
    stage, padder = self.funnel["documents"], None
    parts = (part for whole in documents.read(paths, field, stage) for part in self._split(whole))
    usable = stage.sift(self._admit, zip(parts))
    if self.sizer:
      others = documents.read(paths, field, Stage())
      passages = (padding.Passage(other.name, other.text) for other in others)
      padder = padding.Padder(self.sizer, passages, self.seed)
    made = 0
    # A round takes no more documents than could be needed, so no reply is bought in vain.
    while made != count:
      size = count and -(-(count - made) // self.per_document)
      taken = stage.kept
      for problem in self._stages(itertools.islice(usable, size), padder):
        if made == count:
          self.funnel["verification"].notes["beyond --count, not written"] += 1
        else:
          made += 1
          yield problem
      if stage.kept == taken:
        break

  def _stages(self, batch: Iterable[Document], padder: padding.Padder | None) -> Iterator[Problem]:
    analyses = self.model.ask(((each, _analysis_message(each)) for each in batch), _Analysis)
    draws = itertools.chain.from_iterable(self.funnel["analysis"].sift(self._draws, analyses))
    written = self.model.ask(((draw, _writing_message(draw)) for draw in draws), _Question)
    questions = self.funnel["questions"].sift(self._problem, written)
    verified = self.model.verify(questions, self.funnel["verification"])
    if not padder:
      return verified
    own = ((p, [padding.Passage(p.meta["document"], p.context, p.evidence)]) for p in verified)
    return padder.pad(own, self.funnel["padding"])

  def _split(self, document: Document) -> Iterator[Document]:
    """Consecutive parts that each fit, of lengths drawn from the range. No text is dropped."""
    if not self.sizer:
      yield document
      return
    rng, text, start = random.Random(f"{self.seed}/{document.name}"), document.text, 0
    reserve = min(_QUESTION_TOKENS, self.sizer.high // 8)
    room = self.sizer.high - reserve
    while True:
      # No tokenizer averages 16 characters a token, so this bounds the work on a whole book.
      part, limit = text[start : start + 16 * room], room
      while (length := self.sizer.measure(Problem("", part, "", ()))) > limit:
        if limit == room:
          limit = min(self.sizer.draw(rng), room - 1)
        end = len(part) * limit // length
        cut = max(part.rfind(mark, end * 9 // 10, end) for mark in ("\n", ". ", "。"))
        part = part[: cut + 1 if cut > 0 else end]
        if len(part) < _SHORTEST:
          raise UserError(f"--tokens {self.sizer.high} leaves no room for a document. Raise it.")
      if len(part) < len(text):
        self.funnel["documents"].notes["are parts of documents that were over --tokens"] += 1
      yield dataclasses.replace(document, text=part.strip(), start=start)
      if (start := start + len(part)) >= len(text):
        return

  def _admit(self, document: Document) -> Document:
    if len(document.text) < _SHORTEST:
      raise Lost(f"under {_SHORTEST} characters")
    if len(document.text) <= CHUNK and not self.sizer:
      raise Lost("a single chunk, which leaves no distractor; pad it with --tokens")
    if not self._is_new(document.text):
      raise Lost("a copy of an earlier document")
    return document

  def _is_new(self, *texts: str) -> bool:
    before = len(self._seen)
    self._seen.add(hashlib.sha256(repr(texts).encode()).digest())
    return len(self._seen) > before

  def _draws(self, document: Document, reply: Reply) -> list[_Draw]:
    analysis = writer.parse(reply, _Analysis)
    if not analysis.suitable:
      raise Lost("the model found it unsuitable")
    kinds = [kind for kind in _KINDS if kind in map(str.lower, analysis.types)] or _KINDS[:1]
    # Drawn from the text, so that a renamed or reordered file costs no new replies.
    rng = random.Random(f"{self.seed}/{document.text}")
    chunks, draws = _chunks(document.text), []
    most = min(max(len(chunks) - 1, 1), 3)  # One is left as distractor.
    for number in range(self.per_document):
      spans: list[Span] = []
      for start, end in sorted(rng.sample(chunks, rng.randint(1, most))):
        # Neighbours are joined, so that a quotation may cross their border.
        spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
      name = f"{document.name}@{document.start}" if document.start else document.name
      draws.append(_Draw(f"{name}#{number}", document, spans, rng.choice(kinds)))
    return draws

  def _problem(self, draw: _Draw, reply: Reply) -> tuple[Problem, list[Span]]:
    written, text = writer.parse(reply, _Question), draw.document.text
    quotes = writer.locate(written.quotes, text, draw.chunks)
    if answers.is_right(written.answer, ["yes", "no", "true", "false", "unknown"]):
      raise Lost("the answer is yes, no or unknown")
    if len(written.answer.split()) > 8 or len(written.answer) > 80:
      raise Lost("the answer is not a number or a short phrase")
    if not self._is_new(text, answers.normalise(written.question)):
      raise Lost("the same question as before")
    meta = {
      "document": draw.document.name,
      "type": draw.kind,
      "quotes": list(dict.fromkeys(text[start:end] for start, end in quotes)),
    }
    evidence = tuple(quotes if self.evidence == "quotes" else draw.chunks)
    problem = Problem(
      draw.id, text, written.question, (written.answer,), evidence, "documents", meta
    )
    return problem, draw.chunks


def _chunks(text: str) -> list[Span]:
  """A last scrap that is too short to ask about is never drawn."""
  starts = range(0, len(text) - _SHORTEST + 1, CHUNK)
  return [(start, min(start + CHUNK, len(text))) for start in starts]


def _analysis_message(document: Document) -> str:
  chunks = _chunks(document.text)
  spread = chunks[:: -(-len(chunks) // _SAMPLED_CHUNKS)]
  return ANALYSE.format(excerpts=writer.excerpts(document.text, spread))


def _writing_message(draw: _Draw) -> str:
  return WRITE.format(excerpts=writer.excerpts(draw.document.text, draw.chunks), kind=draw.kind)
