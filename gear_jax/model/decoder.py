"""The decoder. Training, prefill and decoding run the same layers, scanned over depth."""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gear_jax.model import attention, deltanet, feedforward, lora, rotary, runtime
from gear_jax.model.architecture import ATTENTION, DELTANET, Architecture, Weight
from gear_jax.model.kernels import delta_rule, splash
from gear_jax.model.rows import Rows
from gear_jax.model.weights import Params, Weights

LOGIT_TOKENS = 1024  # Positions in a row whose logits exist at once, on one device.

VALUE_HEAD = "value_head.weight"  # PPO's. It is trained and saved, but not exported.

_static = functools.partial(flax.struct.field, pytree_node=False)


class Cache(flax.struct.PyTreeNode):
  """An entry for each place in the pattern of layers, stacked over its layers."""

  shared_B: jax.Array
  prompt: list[Any]  # Keys and values, one copy for the whole group. None for DeltaNet.
  own: list[Any]  # Each completion's keys and values, or its recurrent state.


class Decoder(flax.struct.PyTreeNode):
  params: Params
  arch: Architecture = _static()
  rt: runtime.Runtime = _static()
  # Embedding rows from here on have no token. They are never drawn, and carry no probability.
  known_ids: int = _static()

  @property
  def alignment(self) -> int:
    """Completions must begin at a multiple of this in a row."""
    chunk = delta_rule.CHUNK if DELTANET in self.arch.mixers else 1
    return math.lcm(chunk, splash.block_size(self.rt) if self.rt.attention == "splash" else 1)

  def for_sampling(self, trained: Params) -> "Decoder":
    """This model with `trained` added, in the compute dtype and the layout for decoding."""
    rt = self.rt.for_decoding()
    # Frozen weights are in that dtype already. One device can share them with the trainer.
    moved = trained if rt.layout.mesh.size == 1 else self.params | trained
    return self.replace(params=self.params | _stored(moved, self.arch, rt), rt=rt)

  def trainable(self, lora_rank: int, value_head: bool = False) -> dict[str, Weight]:
    weights = lora.adapters(self.arch, lora_rank) if lora_rank else self.arch.weights()
    return weights | ({VALUE_HEAD: Weight((self.arch.width,), (None,))} if value_head else {})

  def placed(self, params: Params) -> Params:
    """Weights or adapters, or their gradients, in this model's layout."""
    weights = self.arch.weights() | self.trainable(lora_rank=1, value_head=True)
    return {name: self.rt.layout.constrain(x, *weights[name].axes) for name, x in params.items()}

  def logprobs(self, rows: Rows, temperature: Any = 1.0) -> jax.Array:
    return self.judge(rows, temperature)[0]

  def judge(self, rows: Rows, temperature: Any) -> tuple[jax.Array, jax.Array | None]:
    """[B, G, R]: each completion token's log-probability, and with a value head, the value there.

    The prompt is run once.
    """
    x_BxCxD = self._over_rows(rows)[0]
    B, C, _ = x_BxCxD.shape
    at_once = LOGIT_TOKENS * self.rt.layout.shards("tokens")
    pieces = next(n for n in range(-(-C // at_once), C + 1) if C % n == 0)

    def piece(inputs: tuple[jax.Array, jax.Array]) -> jax.Array:
      logits_BxTxV = self.logits(inputs[0]) / temperature
      chosen_BxTxV = jnp.arange(self.arch.vocabulary) == inputs[1][..., None]
      chosen_BxT = jnp.where(chosen_BxTxV, logits_BxTxV, 0).sum(-1)
      return chosen_BxT - jax.nn.logsumexp(logits_BxTxV, axis=-1)

    def split(x: jax.Array) -> jax.Array:  # Strided, so that each piece spans the context axis.
      return jnp.moveaxis(x.reshape(B, -1, pieces, *x.shape[2:]), 2, 0)

    # A lone piece's logits are needed again at once, so keeping them costs no memory.
    each = piece if pieces == 1 else jax.checkpoint(piece, prevent_cse=False)
    logp = lax.map(each, (split(x_BxCxD), split(rows.target_BxC)))
    logp_BxGxR = rows.by_completion(jnp.moveaxis(logp, 0, 2).reshape(B, C))
    if VALUE_HEAD not in self.params:
      return logp_BxGxR, None
    last_BxCxD = self._weights(self.params).norm("norm", x_BxCxD)
    value_BxC = jnp.matmul(last_BxCxD, self.params[VALUE_HEAD], precision="highest")
    return logp_BxGxR, rows.by_completion(value_BxC)

  def logits(self, x_BxTxD: jax.Array) -> jax.Array:
    w = self._weights(self.params)
    head = "embed_tokens" if self.arch.tied else "lm_head"
    logits_BxTxV = w.linear(head, w.norm("norm", x_BxTxD), jnp.float32)
    if self.known_ids < self.arch.vocabulary:
      known_V = jnp.arange(self.arch.vocabulary) < self.known_ids
      logits_BxTxV = jnp.where(known_V, logits_BxTxV, -jnp.inf)
    return self.rt.layout.constrain(logits_BxTxV, "batch", "tokens", "features")

  def prefill(self, rows: Rows, count: int, capacity: int) -> Cache:
    """Runs each prompt once, for `count` completions with room for `capacity` tokens."""
    forks = [
      attention.fork(self.rt, memory, count, capacity)
      if mixer == ATTENTION
      else (None, deltanet.fork(self.rt, memory, count))
      for mixer, memory in zip(self.arch.mixers, self._over_rows(rows)[1], strict=True)
    ]
    return Cache(rows.shared_B, *map(list, zip(*forks, strict=True)))

  def grow(self, own: list[Any], capacity: int) -> list[Any]:
    """The completions' part of a cache, with room for more tokens."""
    return [
      attention.grow(entry, capacity) if mixer == ATTENTION else entry
      for mixer, entry in zip(self.arch.mixers, own, strict=True)
    ]

  def select(self, cache: Cache, take: Callable) -> Cache:
    """Part of a cache. `take` is given each array, its axis of prompts and any of completions."""
    own = [
      jax.tree.map(functools.partial(take, prompts=1, samples=2 + (mixer == ATTENTION)), entry)
      for mixer, entry in zip(self.arch.mixers, cache.own, strict=True)
    ]
    prompt = jax.tree.map(functools.partial(take, prompts=1), cache.prompt)
    return Cache(take(cache.shared_B, prompts=0), prompt, own)

  def step(self, cache: Cache, token_BxG: jax.Array, index: jax.Array) -> tuple[jax.Array, Cache]:
    """The logits [B, G, V] of each completion's token `index`, given the token before it."""
    angles = self._angles(jnp.broadcast_to(cache.shared_B[:, None] + index, token_BxG.shape))

    def layer(place: int, number: jax.Array, carry: tuple) -> tuple:
      x_BxGxD, own = carry
      mix: Callable = deltanet.step
      if self.arch.mixers[place] == ATTENTION:
        shared = {"prompt": cache.prompt[place], "shared_B": cache.shared_B}
        mix = functools.partial(attention.step, angles=angles, **shared)
      mix = functools.partial(mix, own=own, layer=number, index=index)
      return self._layer(place, mix, x_BxGxD, self._weights(self.params, number))

    def repeat(number: jax.Array, carry: tuple) -> tuple:
      x_BxGxD, own = carry[0], list(carry[1])
      for place, run in enumerate(self.arch.runs):

        def body(i: jax.Array, carry: tuple, place: int = place, run: int = run) -> tuple:
          return layer(place, number * run + i, carry)

        x_BxGxD, own[place] = lax.fori_loop(0, run, body, (x_BxGxD, own[place]))
      return x_BxGxD, own

    start = self._embed(token_BxG), cache.own
    x_BxGxD, own = lax.fori_loop(0, self.arch.repeats, repeat, start)
    return runtime.apart(self.logits(x_BxGxD)), cache.replace(own=own)

  def _over_rows(self, rows: Rows) -> tuple[jax.Array, list[Any]]:
    """The completions' last hidden states, and what each mixer remembers of the shared part."""
    mixers: dict[str, Callable] = {
      ATTENTION: functools.partial(attention.over_rows, angles=self._angles(rows.position_BxT)),
      DELTANET: deltanet.over_rows,
    }
    policy = jax.checkpoint_policies.save_only_these_names(*runtime.KEPT[self.rt.keep])

    def layer(place: int, x_BxTxD: jax.Array, inputs: tuple[Params, jax.Array]) -> tuple:
      params, number = inputs
      asking_B = jnp.where(number == self.arch.count(ATTENTION, DELTANET) - 1, 0, rows.shared_B)
      mix = functools.partial(mixers[self.arch.mixers[place]], rows=rows.replace(asking_B=asking_B))
      return self._layer(place, mix, x_BxTxD, self._weights(params))

    def repeat(x_BxTxD: jax.Array, stacks: list[Any]) -> tuple[jax.Array, list[Any]]:
      memories = []
      for place, stack in enumerate(stacks):
        body = jax.checkpoint(functools.partial(layer, place), policy=policy)
        x_BxTxD, memory = lax.scan(body, x_BxTxD, stack)
        memories.append(memory)
      return x_BxTxD, memories

    stacks = [(self._stack(i), np.array(self.arch.layers(i))) for i in range(len(self.arch.runs))]
    stacks = jax.tree.map(lambda x: x.reshape(self.arch.repeats, -1, *x.shape[1:]), stacks)
    x_BxTxD, memories = lax.scan(repeat, self._embed(rows.token_BxT), stacks)
    return x_BxTxD[:, rows.P :], jax.tree.map(lambda x: lax.collapse(x, 0, 2), memories)

  def _layer(self, place: int, mix: Callable, x_BxTxD: jax.Array, w: Weights) -> tuple:
    w, constrain = w.under(f"layers.{place}"), self.rt.layout.constrain

    def branch(norm: str, x: jax.Array) -> jax.Array:
      return constrain(w.norm(norm, x), "batch", "tokens")

    def joined(x: jax.Array, y: jax.Array) -> jax.Array:
      return constrain(x + constrain(y, "batch", "tokens"), "batch", "stream")

    mixer = w.under("self_attn" if self.arch.mixers[place] == ATTENTION else "linear_attn")
    mixed_BxTxD, memory = mix(mixer, branch("input_layernorm", x_BxTxD))
    x_BxTxD = joined(x_BxTxD, mixed_BxTxD)
    fed_BxTxD = feedforward.apply(w.under("mlp"), branch("post_attention_layernorm", x_BxTxD))
    return joined(x_BxTxD, fed_BxTxD), memory

  def _embed(self, token_BxT: jax.Array) -> jax.Array:
    x_BxTxD = runtime.fetch(self.params["embed_tokens.weight"][token_BxT])
    return self.rt.layout.constrain(x_BxTxD.astype(self.rt.activations), "batch", "stream")

  def _angles(self, position_BxT: jax.Array) -> rotary.Angles:
    return rotary.angles(position_BxT, self.arch.frequencies, self.arch.rotary_scale)

  def _stack(self, place: int) -> Params:
    return {name: x for name, x in self.params.items() if name.startswith(f"layers.{place}.")}

  def _weights(self, params: Params, layer: jax.Array | None = None) -> Weights:
    return Weights(params, self.arch, self.rt, layer=layer)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _stored(params: Params, arch: Architecture, rt: runtime.Runtime) -> Params:
  weights = arch.weights()

  def store(name: str, x: jax.Array) -> jax.Array:
    if name not in weights or not weights[name].is_matrix:
      return rt.layout.constrain(x)
    return rt.layout.constrain(rt.store(runtime.fetch(x)), *weights[name].axes)

  return {name: store(name, x) for name, x in params.items()}
