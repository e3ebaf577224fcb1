"""Splitting trace from answer, and matching answers."""

import random

import pytest

from gear_jax.rewards import answers, traces


def split(tokenizer, text, opened=False):
  reply = traces.split(tokenizer, tokenizer.encode(text), opened)
  return tokenizer.decode(reply.trace_R), reply.answer


@pytest.mark.parametrize(
  ("text", "opened", "trace", "answer"),
  [
    (r"\boxed{\frac{1}{2}}", False, "", r"\frac{1}{2}"),
    (r"\boxed{3} no,\boxed{4}", False, r"\boxed{3} no,", "4"),
    (r"\boxed{4", False, "", None),
    (r"\boxed{4}", False, "", "4"),
    (r"\boxed{3}</think>\boxed{4}", True, r"\boxed{3}", "4"),
    (r"\boxed{4}</think>unsure", True, r"\boxed{4}", "unsure"),
    (r"\boxed{4}", True, r"\boxed{4}", None),
    ("<think>Answer: 4", False, "<think>Answer: 4", None),
    ("a</think>b</think> Bo ", True, "a</think>b", "Bo"),
    ("a</think>", True, "a", None),
    ("Bo rows.\nAnswer: Ann\nAnswer: Bo\nBye.", False, "Bo rows.\nAnswer: Ann\n", "Bo"),
    ("Bo rows.", False, "Bo rows.", None),
    ("", False, "", None),
  ],
)
def test_trace_and_answer(tokenizer, text, opened, trace, answer):
  assert split(tokenizer, text, opened) == (trace, answer)


@pytest.mark.parametrize("tail", range(1, 30))
def test_the_close_is_found_wherever_the_tail_begins(tokenizer, tail, monkeypatch):
  monkeypatch.setattr(traces, "_TAIL", tail)
  assert split(tokenizer, "a</think>中</think> Answer: 東京", True) == ("a</think>中", "東京")


@pytest.mark.parametrize(
  ("gold", "right", "wrong"),
  [
    ("1234", ["1,234", "1{,}234", "1234.0", "$1234$", "1234."], ["12,34", "12345", "1.234"]),
    ("-5", ["−5"], ["5"]),
    ("15", ["fifteen"], ["1.5", "1 5", "1/5"]),
    ("Paris", ["paris.", " **PARIS** ", "the Paris"], ["Paris or Rome", "Par", "", None]),
    ("A", ["a", "(A)"], ["", "the", "B", "A B"]),
    ("?", ["?"], ["!", ""]),
    ("C++", ["c++"], ["C", "C#"]),
    ("東京", ["東京。"], ["京都"]),
  ],
)
def test_matching(gold, right, wrong):
  assert [text for text in right + wrong if answers.is_right(text, [gold])] == right


def test_the_last_marked_answer_is_found_after_any_text(tokenizer):
  pieces = ["Answer:", r"\boxed{", "}", "{", "\n", " ", "é", "中", "Bo", "4", "</think>", "*", "\\"]
  for seed in range(300):
    rng = random.Random(seed)
    noise = "".join(rng.choices(pieces, k=rng.randrange(12)))
    ending = rng.choice(
      ["\nAnswer: Ann Lee", "\n\\boxed{Ann Lee}", "\n**Final answer:** Ann Lee\n"]
    )
    trace, answer = split(tokenizer, noise + ending)
    assert answer == "Ann Lee", noise
    assert (noise + ending).startswith(trace)
    assert "Ann" not in trace


def test_a_trace_keeps_the_ids_that_were_drawn(tokenizer):
  drawn = [*tokenizer.encode("h"), *tokenizer.encode("e"), tokenizer.encode("中")[0]]
  assert len(tokenizer.encode("he")) == 1
  assert traces.split(tokenizer, drawn, opened=False).trace_R.tolist() == drawn
