"""Splitting a completion into its trace and its answer."""

import bisect
import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from gear_jax.rewards import answers
from gear_jax.tokenizer import Tokenizer

OPEN, CLOSE = "<think>", "</think>"
_TAIL = 1024  # Most thinking closes within these last tokens, and then need not be decoded.


@dataclasses.dataclass(frozen=True)
class Reply:
  trace_R: np.ndarray  # Token ids of the thinking.
  answer: str | None


def split(tokenizer: Tokenizer, ids: Sequence[int] | np.ndarray, opened: bool) -> Reply:
  """Splits a completion, given without its stop token. The trace keeps the very ids it had.

  The trace ends at the last `</think>`. Without one it ends at the last answer marker, unless
  thinking was opened, by the completion or (`opened`) by the template: then there is no answer.
  """
  ids_R = np.asarray(ids, np.int32)
  text = tokenizer.decode(ids_R[-_TAIL:])
  if CLOSE not in text and len(ids_R) > _TAIL:
    text = tokenizer.decode(ids_R)
  if CLOSE in text:
    end = _last_token(tokenizer, ids_R, re.compile(CLOSE))
    return Reply(ids_R[:end], _response_answer(text.rpartition(CLOSE)[2]))
  if opened or OPEN in text or not answers.MARKER.search(text):
    return Reply(ids_R, None)
  return Reply(ids_R[: _last_token(tokenizer, ids_R, answers.MARKER)], answers.marked_answer(text))


def from_parts(tokenizer: Tokenizer, reasoning: str, response: str) -> Reply:
  """A reply that a server has already split."""
  return Reply(np.array(tokenizer.encode(reasoning), np.int32), _response_answer(response))


def _response_answer(response: str) -> str | None:
  if OPEN in response:  # Thinking began again, and was never closed.
    return None
  if answers.MARKER.search(response):
    return answers.marked_answer(response)
  return response.strip() or None


def _last_token(tokenizer: Tokenizer, ids_R: np.ndarray, pattern: re.Pattern[str]) -> int:
  """The token in which the last match starts, found by decoding ever longer tails."""

  def holds_match(tail: int) -> bool:
    return bool(pattern.search(tokenizer.decode(ids_R[max(len(ids_R) - tail, 0) :])))

  longest = 8
  while not holds_match(longest):
    longest *= 2
  return len(ids_R) - bisect.bisect_left(range(longest + 1), True, key=holds_match)
