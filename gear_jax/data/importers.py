"""Public question-answering sets, turned into problems with their evidence."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import pydantic

from gear_jax import files
from gear_jax.data import layout, padding, problems, tables
from gear_jax.data.funnel import Funnel, Lost, Stage
from gear_jax.data.padding import Passage
from gear_jax.data.problems import Problem
from gear_jax.errors import UserError

Parsed = tuple[files.Record, list[Passage]]  # A problem's fields, and its context in parts.


def _decoded(value: Any) -> Any:
  return json.loads(value) if isinstance(value, str) else value


def _rows(value: Any) -> Any:
  """Mirrors keep a list of rows as it is, as a JSON string, or as one list for each column."""
  value = _decoded(value)
  if isinstance(value, dict) and all(isinstance(column, list) for column in value.values()):
    return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
  return [] if value is None else value


def _pairs(value: Any) -> Any:
  """A row with a title and one other field, as the original files write it."""
  if isinstance(value, dict) and "title" in value:
    return [value["title"], *(field for key, field in value.items() if key != "title")]
  return value


type Rows[T] = Annotated[list[T], pydantic.BeforeValidator(_rows)]
type Titled[T] = Annotated[tuple[str, T], pydantic.BeforeValidator(_pairs)]


class _Question(pydantic.BaseModel, coerce_numbers_to_str=True):
  id: Any = pydantic.Field(default=None, validation_alias=pydantic.AliasChoices("_id", "id"))
  question: str
  answer: Any = None

  def fields(self, aliases: Sequence[str] = (), **meta: Any) -> files.Record:
    if self.answer is None or self.answer == []:
      raise Lost("no answer, as in a test split")
    given = self.answer if isinstance(self.answer, list) else [self.answer]
    if not (answers := [answer for answer in [*given, *aliases] if str(answer).strip()]):
      raise Lost("an empty answer")
    if not self.question.strip():
      raise Lost("an empty question")
    meta = {key: value for key, value in meta.items() if value}
    return {"id": self.id, "question": self.question, "answer": answers, "meta": meta}


class _Sentences(_Question):
  context: Rows[Titled[list[str]]]
  supporting_facts: Rows[Titled[int]] = []
  type: str | None = None
  level: str | None = None


def _hotpotqa(record: files.Record) -> Parsed:
  """Also 2WikiMultiHopQA, which differs in that its sentences have no leading space."""
  entry = _Sentences.model_validate(record)
  fields = entry.fields(type=entry.type, difficulty=entry.level)
  passages, found = [], set()
  for title, sentences in entry.context:
    text, spans = title, []
    for index, sentence in enumerate(map(str.strip, sentences)):
      if sentence:
        text += ("\n" if text == title else " ") + sentence
        if (title, index) in entry.supporting_facts:
          spans.append((len(text) - len(sentence), len(text)))
          found.add((title, index))
    passages.append(Passage(title, text, spans))
  for title, _ in set(entry.supporting_facts) - found:
    if all(passage.title != title for passage in passages):
      raise Lost("a supporting paragraph is not in the context")
  if set(entry.supporting_facts) - found:
    raise Lost("a supporting sentence is not in its paragraph")
  # A repeated title is nearly always a repeated paragraph, and then every copy is evidence.
  marked = {(passage.title, passage.text) for passage in passages if passage.evidence}
  if len(marked) > len(dict(marked)):
    raise Lost("a supporting title names two different paragraphs")
  return fields, _supported(passages)


class _Paragraph(pydantic.BaseModel, coerce_numbers_to_str=True):
  title: str
  paragraph_text: str
  is_supporting: bool | None = None


class _Paragraphs(_Question):
  paragraphs: Rows[_Paragraph]
  answer_aliases: Rows[str] = []
  answerable: bool | None = None
  question_decomposition: Rows[Any] = []


def _musique(record: files.Record) -> Parsed:
  entry = _Paragraphs.model_validate(record)
  if entry.answerable is False:
    raise Lost("marked unanswerable")
  fields = entry.fields(entry.answer_aliases, difficulty=len(entry.question_decomposition))
  passages = []
  for paragraph in entry.paragraphs:
    title, body = paragraph.title, paragraph.paragraph_text.strip()
    text = f"{title}\n{body}"
    spans = [(len(title) + 1, len(text))] if paragraph.is_supporting and body else []
    passages.append(Passage(title, text, spans))
  return fields, _supported(passages)


def _supported(passages: list[Passage]) -> list[Passage]:
  if not any(passage.evidence for passage in passages):
    raise Lost("no supporting facts")
  return passages


class _Turn(pydantic.BaseModel):
  content: str


class _Label(pydantic.BaseModel, coerce_numbers_to_str=True):
  ground_truth: str


class _Prompted(pydantic.BaseModel):
  prompt: Rows[_Turn] = pydantic.Field(min_length=1)
  reward_model: Annotated[_Label, pydantic.BeforeValidator(_decoded)]
  data_source: str = ""


def _docqa(record: files.Record) -> Parsed:
  """The document and question lie inside one prompt, and the answer inside a sentence."""
  entry = _Prompted.model_validate(record)
  document, closed, rest = entry.prompt[-1].content.partition("<text>")[2].rpartition("</text>")
  if not closed:
    raise Lost("the prompt has no document between <text> and </text>")
  # Its own request for a format would contradict ours.
  question = re.split(r"Format\syour\sresponse", rest)[0].strip()
  truth = entry.reward_model.ground_truth
  answer = re.split(r"(?i)answer\s+is\b:?", truth, maxsplit=1)[-1].strip().removesuffix(".")
  answer = re.sub(r"^\(([^()]*)\)$", r"\1", answer)
  fields = _Question(question=question, answer=answer).fields(subset=entry.data_source)
  return fields, [Passage(document.strip()[:200], document.strip())]


SETS: dict[str, Callable[[files.Record], Parsed]] = {
  "hotpotqa": _hotpotqa,
  "2wiki": _hotpotqa,
  "musique": _musique,
  "docqa": _docqa,
}


def parse(name: str, record: files.Record, where: str) -> tuple[Problem, list[Passage]]:
  """One record as a problem, and its context in parts. Raises `Lost` if it cannot be one."""
  try:
    fields, passages = SETS[name](record)
  except pydantic.ValidationError as error:
    first = error.errors()[0]
    raise UserError(
      f'{where}: "{".".join(map(str, first["loc"]))}" is not as in {name} ({first["msg"]}; the '
      f"record has {', '.join(record)}). Check the set's name and the file."
    ) from None
  context = padding.SEPARATOR.join(passage.text for passage in passages)
  problem = problems.parse_problem(fields | {"context": context, "source": name}, where)
  return padding.join(problem, passages), passages


def read(
  name: str, paths: Sequence[str], funnel: Funnel, sizer: layout.Sizer | None = None, seed: int = 0
) -> Iterator[Problem]:
  """Streams the problems of a set's files, padded if there is a `sizer`."""

  def parsed(stage: Stage) -> Iterator[tuple[Problem, list[Passage]]]:
    records = ((name, row, where) for path in paths for where, row in tables.read_table(path))
    return stage.sift(parse, records)

  own = parsed(funnel["records"])
  if not sizer:
    return (problem for problem, _ in own)
  padder = padding.Padder(sizer, (p for _, passages in parsed(Stage()) for p in passages), seed)
  return padder.pad(own, funnel["padding"])
