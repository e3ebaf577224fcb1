"""What drafting from the prompt could save: python -m benchmarks.drafting FILE [TOKENIZER]

FILE is JSON Lines with a `prompt` and a model's sampled `reasoning`. A draft continues the latest
earlier copy of the last tokens. Rejection sampling keeps a drafted token as often as sampling would
draw it, so replaying sampled traces counts the passes that decoding would take.
"""

import statistics
import sys

from benchmarks.step import SMOLLM2
from gear_jax import files
from gear_jax.tokenizer import Tokenizer

N = 3


def passes(prompt: list[int], trace: list[int], draft: int, from_trace: bool) -> int:
  text, at, count = prompt + trace, len(prompt), 0
  after = {tuple(text[i - N : i]): i for i in range(N, at)}
  while at < len(text):
    source, kept = after.get(tuple(text[at - N : at])), 0
    while source and kept < draft and source + kept < at and at + kept < len(text):
      if text[source + kept] != text[at + kept]:
        break
      kept += 1
    if from_trace:
      after |= {tuple(text[i - N : i]): i for i in range(at, at + kept + 1)}
    at, count = at + kept + 1, count + 1
  return count


def main(path: str, name: str = SMOLLM2) -> None:
  tokenizer = Tokenizer(name)
  pairs = [
    [tokenizer.encode(record[key]) for key in ("prompt", "reasoning")]
    for _, record in files.read_records(path)
  ]
  for from_trace in False, True:
    for draft in 1, 3, 7:
      counts = [passes(*pair, draft, from_trace) for pair in pairs]
      gains = [len(trace) / count for (_, trace), count in zip(pairs, counts, strict=True)]
      print(
        f"{draft} drafted from the prompt{' and the trace' * from_trace}: {min(gains):.2f} to "
        f"{max(gains):.2f} tokens a pass, median {statistics.median(gains):.2f}"
      )


if __name__ == "__main__":
  main(*sys.argv[1:])
