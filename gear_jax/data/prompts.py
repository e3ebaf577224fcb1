"""From a problem to token ids, each with its role: key, distractor or neither."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gear_jax.data.problems import Problem
from gear_jax.errors import UserError
from gear_jax.threads import in_threads
from gear_jax.tokenizer import Tokenizer

NEITHER, KEY, DISTRACTOR = 0, 1, 2

DEFAULT_TEMPLATE = (
  "{context}\n\nQuestion: {question}\n\n"
  'Think it through, then give the answer alone on a last line that starts with "Answer:".'
)
QUOTING_TEMPLATE = (
  "{context}\n\nQuestion: {question}\n\n"
  "Think it through. Whenever you need a fact, copy its passage word for word between <quote> and "
  '</quote>. Then give the answer alone on a last line that starts with "Answer:".'
)


@dataclasses.dataclass(frozen=True)
class Prompt:
  """All that sampling and scoring need of a problem."""

  id: str | int
  ids_P: np.ndarray
  role_P: np.ndarray
  answers: tuple[str, ...]
  where: str = ""
  meta: dict[str, Any] = dataclasses.field(default_factory=dict)
  context: slice = dataclasses.field(default_factory=lambda: slice(0))  # Its tokens.

  @property
  def has_evidence(self) -> bool:
    return bool((self.role_P == KEY).any())


@dataclasses.dataclass(frozen=True)
class PromptBuilder:
  """Words a problem as one user turn.

  Attributes:
    template: The message, holding `{context}` once and `{question}`. Other braces are literal.
    thinking: Passed to the chat template as `enable_thinking`.
    whole_prompt: Whether the question, instruction and chat template count as distractor.
  """

  tokenizer: Tokenizer
  template: str = DEFAULT_TEMPLATE
  thinking: bool = True
  whole_prompt: bool = False

  def __post_init__(self) -> None:
    check_template(self.template)

  @property
  def opens_thinking(self) -> bool:
    return self.tokenizer.opens_thinking(self.thinking)

  def message(self, problem: Problem) -> tuple[str, int]:
    return message(self.template, problem)

  def build(self, problem: Problem) -> Prompt:
    message, context_start = self.message(problem)
    ids_P, span_Px2 = self.tokenizer.encode_chat(message, self.thinking)
    start_P, end_P = (span_Px2 - context_start).T

    def touching(start: int, end: int) -> slice:
      return slice(np.searchsorted(end_P, start, "right"), np.searchsorted(start_P, end, "left"))

    # A template that trims the message takes the context's outer blanks away with it.
    first = len(message) - len(message.lstrip()) - context_start
    last = len(message.rstrip()) - context_start
    role_P = np.full(len(ids_P), DISTRACTOR if self.whole_prompt else NEITHER, np.int8)
    for role, spans in (DISTRACTOR, [(0, len(problem.context))]), (KEY, problem.evidence):
      for start, end in spans:
        start, end = max(start, first), min(end, last)
        if start < end:
          role_P[touching(start, end)] = role
    context = touching(max(0, first), min(len(problem.context), last))
    return Prompt(problem.id, ids_P, role_P, problem.answers, problem.where, problem.meta, context)

  def build_all(self, problems: Iterable[Problem]) -> Iterator[Prompt]:
    """Streams prompts in order, tokenising on all cores."""
    return in_threads(self.build, problems)


def message(template: str, problem: Problem) -> tuple[str, int]:
  """The user's turn, and where the context starts in it."""
  parts = template.split("{context}")
  before, after = (part.replace("{question}", problem.question) for part in parts)
  return before + problem.context + after, len(before)


def check_template(template: str) -> None:
  if template.count("{context}") != 1 or "{question}" not in template:
    raise UserError("The prompt template must hold {context} exactly once, and {question}.")
