"""Our side of `benchmarks.step`: the training loop's own step, with a clock on the prefill."""

import copy
import itertools
import json
import resource
import sys
import time
import timeit
from collections.abc import Callable

import jax
import jax.numpy as jnp

from benchmarks import operations
from gear_jax.config import checked, load_config
from gear_jax.model.pretrained import Pretrained
from gear_jax.sampling import sampler
from gear_jax.training import loop, plan
from gear_jax.training.run import Run


@jax.jit
def product(x: jax.Array, y: jax.Array) -> jax.Array:
  return jnp.matmul(x, y, preferred_element_type=jnp.float32)


def matmul_peak() -> float:
  """In the faster of bfloat16 and float32."""
  size, times = 2048 if jax.default_backend() == "cpu" else 8192, []
  for dtype in jnp.bfloat16, jnp.float32:
    x = jax.random.normal(jax.random.key(0), (size, size), dtype)
    times += timeit.repeat(lambda x=x: product(x, x).block_until_ready(), number=1, repeat=8)
  return 2 * size**3 / min(times)


def stopping_unevenly(G: int, mean: int) -> Callable:
  """A `sampler.decode` by which a group's first completion has 4 times the mean length."""
  rest = (G - 4) * mean
  length_G = jnp.array([4 * mean, *((rest + g) // (G - 1) for g in range(G - 1))])

  def stopping(model, cache, own, state, until, rules, decode=sampler.decode):
    next_stop = length_G[length_G > state.index].min()
    until = jnp.minimum(until, jnp.maximum(next_stop, sampler.PATIENCE))  # As for real stops.
    own, state = decode(model, cache, own, state, until, rules)
    length_BxG = jnp.minimum(state.length_BxG, length_G[state.place_BxG % G])
    done_BxG = length_BxG == length_G[state.place_BxG % G]
    return own, state.replace(length_BxG=length_BxG, done_BxG=done_BxG)

  return stopping


def main(job: dict) -> dict:
  B, P, G, R = (job[n] for n in ("prompts", "prompt_tokens", "completions", "completion_tokens"))
  config = load_config("default", job["overrides"])
  config.model.name, config.data.train = job["model"], f"{job['folder']}/problems.jsonl"
  config.rollout.update(group_size=G, max_new_tokens=R, ignore_eos=True)
  config.train.prompts_per_step, config.data.max_prompt_tokens = B, P
  run = Run.build(checked(config), Pretrained(job["model"]))
  state, prefills, prefill = run.state(), [], sampler.prefill
  kinds = {"steps": (run, sampler.decode)}
  if job.get("uneven"):  # In turn with even steps, because a machine's speed drifts.
    config = copy.deepcopy(config)
    config.rollout.max_new_tokens = 4 * R
    kinds["uneven"] = Run.build(checked(config), run.model), stopping_unevenly(G, R)
  steps = {kind: [] for kind in kinds}

  def timed_prefill(*args):
    start = time.perf_counter()
    result = jax.block_until_ready(prefill(*args))
    prefills.append(time.perf_counter() - start)
    return result

  sampler.prefill, loading, peaks = timed_prefill, time.time() - job["launched"], []
  for step, kind in itertools.product(range(1, job["steps"] + 1), kinds):
    own, sampler.decode = kinds[kind]
    scores, _ = loop.train_step(own, state, step)
    assert scores["completion_tokens"] == R and not scores["skipped"], scores
    times = {"prefill": sum(prefills), "decode": scores["sample_seconds"] - sum(prefills)}
    times |= {"reward": scores["score_seconds"], "update": scores["update_seconds"]}
    steps[kind].append(times | {"step": scores["step_seconds"]})
    prefills.clear()
    peaks.append(matmul_peak())  # Once would be too low whenever the machine had a slow moment.

  shares = operations.shares(lambda: loop.train_step(run, state, 1)) if job["profile"] else {}
  device = jax.devices()[0]
  host = {"peak_bytes_in_use": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}
  return steps | {
    "loading": loading,
    "shares": shares,
    "memory": (device.memory_stats() or host)["peak_bytes_in_use"],
    "device": device.device_kind,
    "keep": run.rt.keep,
    "flops": B * plan.update_flops(run.model.arch, P, G, R),
    "peak": max(peaks),
  }


if __name__ == "__main__":
  # As gear-jax is installed. PyTorch is here only for TRL, yet transformers would import it.
  sys.modules["torch"] = None
  print(json.dumps(main(json.loads(sys.argv[1]))))
