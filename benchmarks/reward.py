"""The reward at the paper's batch: python -m benchmarks.reward

First GEAR's two overlaps beside Python's sets. Then all that a step does on the host: splitting
traces, matching answers, the overlaps that are only reported, and the log of rollouts.
"""

import tempfile
import timeit

import jax
import numpy as np
from etils import epath

import gear_jax
from benchmarks.step import SMOLLM2
from gear_jax.data.loader import Draw
from gear_jax.data.prompts import DISTRACTOR, KEY, Prompt, PromptBuilder
from gear_jax.rewards import gear, terms
from gear_jax.sampling import sampler
from gear_jax.tokenizer import Tokenizer
from gear_jax.training import logs, rollouts

B, P, G, R = 32, 32768, 8, 16384
VOCABULARY, STRETCH = 150_000, 32


def make_batch() -> tuple[np.ndarray, ...]:
  """Tokens follow Zipf's law. A tenth of a prompt is key, and half of a trace is copied."""
  rng = np.random.default_rng(0)
  prompt_BxP, trace_BxGxR = (rng.zipf(1.1, shape) % VOCABULARY for shape in ((B, P), (B, G, R)))
  role_BxP = np.where(rng.random((B, P // STRETCH)) < 0.1, KEY, DISTRACTOR).repeat(STRETCH, 1)
  place_BxGxR = rng.integers(P - STRETCH, size=(B, G, R // STRETCH)).repeat(STRETCH, 2)
  place_BxGxR += np.arange(R) % STRETCH
  copied_BxGxR = np.take_along_axis(prompt_BxP[:, None], place_BxGxR, 2)
  trace_BxGxR = np.where(np.arange(R) // STRETCH % 2, trace_BxGxR, copied_BxGxR)
  return tuple(x.astype(np.int32) for x in (prompt_BxP, role_BxP, trace_BxGxR, np.full((B, G), R)))


def with_sets(prompts: list, roles: list, groups: list) -> np.ndarray:
  def windows(x: list) -> list[tuple]:
    return list(zip(x, x[1:], x[2:], strict=False))

  shares = []
  for prompt, role, group in zip(prompts, roles, groups, strict=True):
    pairs = list(zip(windows(prompt), windows(role), strict=True))
    key, other = (
      {w for w, own in pairs if own == whole} for whole in [(KEY,) * 3, (DISTRACTOR,) * 3]
    )
    parts = key, other - key
    for trace in map(windows, group):
      shares.append([sum(map(part.__contains__, trace)) / len(trace) for part in parts])
  return np.transpose(shares).reshape(2, B, G)


def host_seconds(prompt_BxP: np.ndarray, role_BxP: np.ndarray, trace_BxGxR: np.ndarray) -> tuple:
  """Of scoring, and of logging."""
  tokenizer, rules = Tokenizer(SMOLLM2), sampler.Rules(G)
  trace_BxGxR, ending = trace_BxGxR % tokenizer.size, tokenizer.encode("\n</think>\n\nAnswer: Bo")
  trace_BxGxR[..., -len(ending) :] = ending
  roller = rollouts.Roller(PromptBuilder(tokenizer), terms.Reward(gear.Gear(), {}), rules, R, 0, 0)
  prompts = zip(prompt_BxP % tokenizer.size, role_BxP, strict=True)
  draws = [Draw(Prompt(b, *prompt, ("Bo",)), b, b) for b, prompt in enumerate(prompts)]
  sampled = [[sampler.Completion(x, x, x, False) for x in group] for group in trace_BxGxR]
  groups = list(map(roller.score, draws, sampled))
  assert rollouts.means(groups)["accuracy"] == 1
  with tempfile.TemporaryDirectory() as folder:
    log = logs.Log(epath.Path(folder), "train", 0, True)
    jobs = (
      lambda: list(map(roller.score, draws, sampled)),
      lambda: (log.add(1, {}, roller.records(groups)), log.wait()),
    )
    return tuple(timeit.timeit(job, number=1) for job in jobs)


def main() -> None:
  arrays = make_batch()
  lists = [x.tolist() for x in arrays[:3]]
  rivals = (lambda: jax.device_get(gear_jax.overlap(*arrays))), (lambda: with_sets(*lists))
  np.testing.assert_allclose(*(rival() for rival in rivals), rtol=1e-6)
  ours, sets = (min(timeit.repeat(rival, number=1, repeat=3)) for rival in rivals)
  print(f"gear-jax {ours:.2f} s, sets {sets:.2f} s: {sets / ours:.1f} times as fast")
  print("All scoring {:.2f} s, logging {:.2f} s".format(*host_seconds(*arrays[:3])))


if __name__ == "__main__":
  main()
