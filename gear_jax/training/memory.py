"""Bytes on one device, by part, when every prompt and completion is as long as it may be.

Weights and caches are counted exactly. Working memory is a formula, whose factors say how many
arrays of each width XLA holds at once; the tests compare it with XLA's own analysis.
"""

import math
from collections.abc import Mapping

import jax.numpy as jnp

from gear_jax import shapes
from gear_jax.model import attention, decoder, feedforward, rows
from gear_jax.model.architecture import ATTENTION, DELTANET, Architecture, Weight
from gear_jax.model.decoder import Decoder
from gear_jax.model.kernels import delta_rule
from gear_jax.model.sharding import Layout
from gear_jax.sampling import sampler, seats
from gear_jax.training.batches import Passes

Parts = dict[str, float]


def resident(model: Decoder, lora_rank: int, offload: bool, frozen: list[Architecture]) -> Parts:
  """What stays on the device all the time. `frozen` is the base model, a verifier, or both."""
  trained = _elements(model.trainable(lora_rank), model.rt.layout)
  fixed = sum(sum(_elements(arch.weights(), model.rt.layout).values()) for arch in frozen)
  return {
    "frozen weights": fixed * _operand(model),
    "master weights": 4 * sum(trained.values()),
    "optimiser": 8 * (max if offload else sum)(trained.values()),
  }


def update(model: Decoder, lora_rank: int, prompt: int, passes: Passes, several: bool) -> Parts:
  """One forward and backward pass. With `several` in a step, their sum is held as well."""
  arch, rt, layout = model.arch, model.rt, model.rt.layout
  P, C = rows.sizes([range(prompt)], [[range(passes.limit)] * passes.completions], model.alignment)
  tokens, size = passes.prompts * (P + C), rt.activations.itemsize
  stream = tokens * arch.width / layout.shards("stream")
  mixers, mlp = _widths(model)
  logits = passes.prompts * min(C / layout.shards("tokens"), decoder.LOGIT_TOKENS)
  logits *= 4 * arch.vocabulary / layout.shards("features", arch.vocabulary)
  whole = tokens * arch.width / layout.shards("tokens")
  mixing = {mixer: tokens * sum(widths) for mixer, widths in mixers.items()}
  if rt.attention == "cudnn":  # It is given every seat of a row at full length.
    spare = passes.prompts * (passes.seats - passes.completions) * passes.limit
    mixing[ATTENTION] += spare * mixers[ATTENTION][0]
  layer = max(_BACKWARD[mixer] * mixing[mixer] for mixer in arch.mixers)
  layer = size * (layer + 2 * tokens * mlp + 8 * whole) + 2 * _dispatch(model, tokens)
  gathered = _gathered(model)
  return {
    "gradients": 4 * sum(_elements(model.trainable(lora_rank), layout).values()) * (1 + several),
    "kept activations": tokens * kept_per_token(model, rt.keep),
    "working memory": max(layer + 6 * gathered["layers"], 2 * logits + size * stream)
    + (6 if not lora_rank else 2) * gathered["head"],
  }


def kept_per_token(model: Decoder, keep: str) -> float:
  """What the forward pass leaves for the backward pass."""
  stream, (mixers, mlp) = model.arch.width / model.rt.layout.shards("stream"), _widths(model)
  elements = 0.0
  for mixer, (inputs, output) in mixers.items():
    per_layer = (
      stream + output * (keep != "nothing") + (inputs + mlp + stream) * (keep == "matmuls")
    )
    elements += model.arch.count(mixer) * per_layer
  states = _states(model) / delta_rule.longest_span(model.rt) * (keep != "nothing")
  return model.rt.activations.itemsize * elements + states


def sampling(model: Decoder, lora_rank: int, prompt: int, passes: Passes) -> Parts:
  """Prefill and decoding of `passes.prompts` groups."""
  model = model.replace(rt=model.rt.for_decoding())
  arch, rt, layout = model.arch, model.rt, model.rt.layout
  P, _ = rows.sizes([range(prompt)], [[]], model.alignment)
  B, G, R = passes.prompts, passes.completions, shapes.bucket(passes.limit, 32, 4)
  copied = {} if lora_rank and layout.mesh.size == 1 else _elements(arch.weights(), layout)
  keys = attention.key_heads(arch, rt) * arch.head_width / layout.shards("heads", arch.heads)
  per_token = 2 * keys * _operand(model) * arch.count(ATTENTION)
  state = _states(model)

  mixers, mlp = _widths(model)
  widest = max(mlp, *(2 * sum(mixers[mixer]) for mixer in arch.mixers))
  prefill = rt.activations.itemsize * B * P * (widest + 2 * arch.width) + _dispatch(model, B * P)
  prefill -= B * G * max(R - sampler.FIRST_CAPACITY, 0) * per_token  # That cache starts small.
  scores = arch.heads / layout.shards("heads", arch.heads) * (P + R)
  decode = 4 * B * G * (2 * scores + 3 * arch.vocabulary)
  # The caches are copied when they grow, and when finished completions leave them.
  growth = B * G * R * per_token / 2 if R > sampler.FIRST_CAPACITY else 0
  leaving = B * (P * per_token + G * (R * per_token + state)) / seats.SHRINK
  # A layer is copied out of its stack. A CPU that widens weights also keeps the head so.
  gathered = _gathered(model)
  weights = rt.activations.itemsize * gathered["layers"] + 4 * gathered["head"] * rt.widen
  return {
    "sampler's weights": sum(copied.values()) * _operand(model),
    "prompt cache": B * P * per_token,
    "completions' cache": B * G * (R * per_token + state),
    "working memory": max(prefill, decode + weights, growth, leaving),
  }


_BACKWARD = {ATTENTION: 2.5, DELTANET: 6.0}


def _widths(model: Decoder) -> tuple[dict[str, tuple[float, float]], float]:
  """A device's share, for one token, of each mixer's inputs and output, and of the MLP's inputs."""
  arch, layout = model.arch, model.rt.layout
  queries, values = arch.heads * arch.head_width, arch.delta_value_heads * arch.delta_value_width
  keys = attention.key_heads(arch, model.rt) * arch.head_width
  attended, delta = (layout.shards("heads", n) for n in (arch.heads, arch.delta_value_heads))
  mixers = {
    ATTENTION: ((queries * (1 + arch.gated_attention) + 2 * keys) / attended, queries / attended),
    DELTANET: (2 * (arch.delta_key_heads * arch.delta_key_width + values) / delta, values / delta),
  }
  return mixers, 2 * arch.mlp_width / layout.shards("features") / layout.shards("tokens")


def _states(model: Decoder) -> float:
  """Of all DeltaNet layers, for one sequence."""
  arch = model.arch
  heads = arch.delta_value_heads / model.rt.layout.shards("heads", arch.delta_value_heads)
  return 4 * heads * arch.delta_key_width * arch.delta_value_width * arch.count(DELTANET)


def _dispatch(model: Decoder, tokens: int) -> float:
  """The routed experts' rows, and the tokens of the devices that split the experts."""
  arch, layout = model.arch, model.rt.layout
  if not arch.experts:
    return 0
  tokens = tokens * layout.shards("experts", arch.experts) // layout.shards("tokens")
  sorted_rows = min(tokens, feedforward.EXPERT_TOKENS) * arch.experts_per_token
  per_row = 2 * arch.width + 3 * arch.expert_width / layout.shards("features", arch.expert_width)
  return model.rt.activations.itemsize * (2 * sorted_rows * per_row + 2 * tokens * arch.width)


def _gathered(model: Decoder) -> Parts:
  """Elements of one layer, and of the head, once they are gathered for use."""
  elements = _elements(model.arch.weights(), model.rt.for_decoding().layout)
  spread = model.rt.layout.shards("tokens")
  layers = sum(count for name, count in elements.items() if name.startswith("layers."))
  return {
    "layers": spread * layers / model.arch.count(ATTENTION, DELTANET),
    "head": spread * elements["embed_tokens.weight"],
  }


def _elements(weights: Mapping[str, Weight], layout: Layout) -> dict[str, int]:
  return {
    name: math.prod(layout.sharding(shape, axes).shard_shape(shape))
    for name, (shape, axes) in weights.items()
  }


def _operand(model: Decoder) -> int:
  return jnp.dtype(model.rt.dtype).itemsize
