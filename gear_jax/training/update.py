"""Learning from a step's groups, a few at a time, with each prompt run once."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gear_jax.model.decoder import Decoder
from gear_jax.model.sharding import to_host
from gear_jax.model.weights import Params
from gear_jax.training import objectives
from gear_jax.training.batches import Batch, Lesson, Passes, lay_out
from gear_jax.training.optimiser import Moments, Optimiser


@dataclasses.dataclass(frozen=True)
class State:
  frozen: Decoder  # With the weights that are not trained: all under LoRA, otherwise none.
  trained: Params
  moments: Moments
  reference: Decoder | None = None  # The model before training, for the KL term.

  def for_sampling(self) -> Decoder:
    return self.frozen.for_sampling(self.trained)


@dataclasses.dataclass(frozen=True)
class Method:
  """The `train` keys of the same names. Static under `jit`."""

  objective: str = "gspo"
  temperature: float = 1.0
  kl: float = 0.0
  minibatches: int = 1
  epochs: int = 1


@functools.partial(jax.jit, static_argnames="method")
def batch_gradient(
  trained: Params, model: Decoder, batch: Batch, method: Method
) -> tuple[Params, objectives.Terms]:
  """This batch's share of the gradient, and of what else is measured."""
  model = model.replace(rt=dataclasses.replace(model.rt, keep=batch.keep or model.rt.keep))

  def loss(trained: Params) -> tuple[jax.Array, objectives.Terms]:
    policy = model.replace(params=model.params | trained)
    means = measure(*policy.judge(batch.rows, method.temperature), batch, method)
    return means["loss"], means

  grads, means = jax.grad(loss, has_aux=True)(trained)
  return model.placed(grads), means


def measure(logp: jax.Array, value: Any, batch: Batch, method: Method) -> objectives.Terms:
  """The loss and its companions, from the policy's [B, G, R] log-probabilities and values."""
  mask = batch.share_BxGxR > 0
  logp, value, b = jax.tree.map(
    lambda x: jnp.where(mask, x, 0), (logp, value, batch.replace(rows=None))
  )
  # Never the sampler's values: bfloat16 noise between the two paths would exceed GSPO's clip.
  old_logp = jax.lax.stop_gradient(logp) if b.old_logp_BxGxR is None else b.old_logp_BxGxR
  tokens = objectives.Tokens(logp, logp - old_logp, b.advantage_BxGxR, mask)
  terms = objectives.OBJECTIVES[method.objective].terms(tokens)
  if method.kl:
    terms["kl"] = objectives.kl(logp, b.reference_logp_BxGxR)
  if method.objective == "ppo":  # Its KL term is in the rewards.
    terms["value_loss"] = objectives.value_loss(value, b.old_value_BxGxR, b.return_BxGxR)
    terms["loss"] += objectives.VALUE_WEIGHT * terms["value_loss"]
  elif method.kl:
    terms["loss"] += method.kl * terms["kl"]
  if method.objective != "sft":
    terms |= {"sampler_gap": jnp.abs(old_logp - b.sampled_logp_BxGxR), "entropy": -old_logp}
  return {name: jnp.sum(b.share_BxGxR * x) for name, x in terms.items()}


def gradient(
  model: Decoder, trained: Params, batches: Sequence[Batch], method: Method
) -> tuple[Params, dict[str, float]]:
  """The sum of `batch_gradient`. `model` holds the weights that are frozen, if any."""
  total = None
  for batch in batches:
    part = batch_gradient(trained, model, model.rt.layout.put(batch, "batch"), method)
    # Waiting keeps the passes that are queued from each holding a gradient.
    total = jax.block_until_ready(_add(total, part) if total else part)
    del part
  assert total
  return total[0], {name: float(value) for name, value in to_host(total[1]).items()}


def learn(
  state: State,
  lessons: Sequence[Lesson],
  method: Method,
  passes: Passes,
  optimiser: Optimiser,
  step: int,
) -> dict[str, float]:
  """All of a step's updates, which change `state`. Gives the means of their measures."""
  if not lessons:
    return {"loss": np.nan, "grad_norm": 0.0, "skipped": 0}
  count = min(method.minibatches, len(lessons))
  per_token = objectives.OBJECTIVES[method.objective].per_token
  minibatches = [
    [_recall(state, b, method) for b in lay_out(state.frozen, lessons[i::count], passes, per_token)]
    for i in range(count)
  ]
  if method.objective == "ppo":
    judged = iter(with_returns(list(itertools.chain(*minibatches)), method.kl))
    minibatches = [[next(judged) for _ in batches] for batches in minibatches]
  lines = []
  for i, batches in enumerate(minibatches * method.epochs):
    if i == 0:  # The policy has not moved yet, so its ratio is exactly 1.
      batches = [batch.replace(old_logp_BxGxR=None) for batch in batches]
    grads, scores = gradient(state.frozen, state.trained, batches, method)
    lines.append(scores | optimiser.apply(state.trained, state.moments, grads, step))
  means = {name: float(np.mean([line[name] for line in lines])) for name in lines[0]}
  return means | {"skipped": max(line["skipped"] for line in lines)}


def _recall(state: State, batch: Batch, method: Method) -> Batch:
  """Adds what the policy says before it moves, and what the reference says, where needed."""

  def judge(model: Decoder) -> Any:
    return to_host(_judge(model, model.rt.layout.put(batch.rows, "batch"), method.temperature))

  if method.minibatches * method.epochs > 1 or method.objective == "ppo":
    logp, value = judge(state.frozen.replace(params=state.frozen.params | state.trained))
    batch = batch.replace(old_logp_BxGxR=logp, old_value_BxGxR=value)
  if state.reference:
    batch = batch.replace(reference_logp_BxGxR=judge(state.reference)[0])
  return batch


def with_returns(batches: Sequence[Batch], kl: float) -> list[Batch]:
  """For PPO: turns each completion's reward into its tokens' returns and whitened advantages."""
  masks = [batch.share_BxGxR > 0 for batch in batches]
  raw = [np.zeros(mask.shape, np.float32) for mask in masks]
  for batch, mask, advantage in zip(batches, masks, raw, strict=True):
    for b, g in np.argwhere(mask.any(-1)):
      own = b, g, mask[b, g]
      reward_R = np.zeros(mask[b, g].sum())
      reward_R[-1] = batch.advantage_BxGxR[own][-1]
      if kl:
        reward_R -= kl * (batch.old_logp_BxGxR[own] - batch.reference_logp_BxGxR[own])
      advantage[own] = objectives.gae(reward_R, batch.old_value_BxGxR[own])
  real = np.concatenate(list(itertools.starmap(np.extract, zip(masks, raw, strict=True))))
  mean, deviation = real.mean(), real.std() + 1e-6
  return [
    batch.replace(advantage_BxGxR=(a - mean) / deviation, return_BxGxR=a + batch.old_value_BxGxR)
    for batch, a in zip(batches, raw, strict=True)
  ]


_judge = jax.jit(Decoder.judge, static_argnums=2)


@functools.partial(jax.jit, donate_argnums=0)
def _add(total: Any, part: Any) -> Any:
  return jax.tree.map(jnp.add, total, part)
