"""The jitted functions of a step, with placeholders for their arguments, as a plan shapes them."""

import jax
import numpy as np

from gear_jax import shapes
from gear_jax.model import deltanet, rows
from gear_jax.rewards import gear
from gear_jax.sampling import sampler
from gear_jax.training import batches, optimiser, update


def placeholders(layout, tree, *axes):
  def placeholder(x):
    sharding = layout.sharding(np.shape(x)[: len(axes)], axes[: np.ndim(x)])
    return jax.ShapeDtypeStruct(np.shape(x), x.dtype, sharding=sharding)

  return jax.tree.map(placeholder, tree)


def stored(model):
  rt, weights = model.rt, model.arch.weights()
  dtype = jax.eval_shape(rt.store, np.float32(0)).dtype
  matrices = {name: weight for name, weight in weights.items() if weight.is_matrix}
  return model.replace(params=rt.layout.abstract(weights) | rt.layout.abstract(matrices, dtype))


def training(plan):
  model, layout, rank = plan.model, plan.rt.layout, plan.config.model.lora_rank
  trained = layout.abstract(model.trainable(rank))
  tokens = np.ones(plan.passes.limit, np.int32)
  group = [sampler.Completion(tokens, tokens, tokens, False)] * plan.passes.completions
  lesson = batches.Lesson(np.ones(plan.prompt, np.int32), group, np.ones(len(group)))
  lessons = [lesson] * plan.passes.prompts * layout.shards("batch")
  batch = placeholders(layout, next(batches.lay_out(model, lessons, plan.passes, False)), "batch")
  scalar = placeholders(layout, np.float32(0))
  name = max(trained, key=lambda name: trained[name].size)
  moments = optimiser.Optimiser(layout, 1).abstract(trained)[name]
  return {
    "update": (
      update.batch_gradient,
      trained,
      stored(model) if rank else model,
      batch,
      update.Method(),
    ),
    "adam": (optimiser.adam, trained[name], moments, trained[name], scalar, scalar, scalar),
  }


def sampling(plan):
  model = stored(plan.model.replace(rt=plan.rt.for_decoding()))
  layout, G, R = (
    model.rt.layout,
    plan.config.rollout.group_size,
    shapes.bucket(plan.passes.limit, 32, 4),
  )
  B = plan.decoded * layout.shards("batch")
  shared = rows.pack([np.ones(plan.prompt, np.int32)] * B, [[]] * B, model.alignment)
  inputs = shared, np.zeros(B, np.int32), np.zeros(B, bool), np.zeros((B, 3), np.uint32)
  inputs = placeholders(layout, inputs, "batch")
  cache, state = sampler.prefill.eval_shape(model, *inputs, G, R, R)

  def place(entry):
    if not isinstance(entry, deltanet.State):
      return placeholders(layout, entry, None, "batch", "heads")
    return deltanet.State(
      placeholders(layout, entry.memory_Nxkxv, None, "batch", None, "heads"),
      placeholders(layout, entry.ring, None, "batch", None, None, "features"),
    )

  prompt, own = (list(map(place, entries)) for entries in (cache.prompt, cache.own))
  shared_B, state = placeholders(layout, (cache.shared_B, state), "batch")
  cache = cache.replace(shared_B=shared_B, prompt=prompt, own=[])
  until, rules = placeholders(layout, np.int32(0)), sampler.Rules(G, stop_ids=(0,))
  return {
    "prefill": (sampler.prefill, model, *inputs, G, min(R, sampler.FIRST_CAPACITY), R),
    "decode": (sampler.decode, model, cache, own, state, until, rules),
  }


def reward(plan):
  P, G, R = plan.prompt, plan.config.rollout.group_size, plan.passes.limit
  sizes = (1, P), (1, P), (1,), (1, G, R), (1, G)
  return {"reward": (gear._shares, *(jax.ShapeDtypeStruct(s, np.int32) for s in sizes), 3)}


def measured_bytes(program):
  """What XLA says that one device holds while the program runs."""
  function, *args = program
  stats = function.lower(*args).compile().memory_analysis()
  held = stats.argument_size_in_bytes + stats.output_size_in_bytes + stats.temp_size_in_bytes
  return held - stats.alias_size_in_bytes
