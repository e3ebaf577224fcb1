"""The group sampler: one prefill and one cache for each prompt, and no Python per token."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gear_jax import shapes
from gear_jax.errors import UserError
from gear_jax.model import rows
from gear_jax.model.decoder import Cache, Decoder
from gear_jax.model.sharding import to_host
from gear_jax.sampling.budget import Budget
from gear_jax.sampling.draw import draw
from gear_jax.sampling.seats import Seats, can_shrink

# The completions' cache starts this small and doubles, so that little empty cache is ever read.
FIRST_CAPACITY = 256
STRETCH = 256  # The most tokens in one call, which cannot be interrupted.
PATIENCE = 64  # Tokens before a batch may shrink. Short completions would not repay the compiling.


@dataclasses.dataclass(frozen=True)
class Rules:
  """How tokens are chosen. Static under `jit`."""

  count: int = 8
  temperature: float = 1.0
  top_k: int = 0
  top_p: float = 1.0
  stop_ids: tuple[int, ...] = ()
  budget: Budget | None = None


@dataclasses.dataclass(frozen=True)
class Completion:
  ids_R: np.ndarray  # With the stop token, if there was one.
  logp_R: np.ndarray
  drawn_R: np.ndarray  # False where the thinking budget appended the token.
  finished: bool

  @property
  def body_R(self) -> np.ndarray:
    return self.ids_R[:-1] if self.finished else self.ids_R


class State(flax.struct.PyTreeNode):
  index: jax.Array
  place_BxG: jax.Array  # In the batch as it began, counted row by row.
  stream_BxGx4: jax.Array  # The prompt's stream, and the number of the sample.
  last_BxG: jax.Array
  done_BxG: jax.Array
  length_BxG: jax.Array
  progress_BxG: jax.Array  # See `Budget.steer`.
  ids_BxGxR: jax.Array
  logp_BxGxR: jax.Array
  drawn_BxGxR: jax.Array


def sample(
  model: Decoder,
  prompts: Sequence[rows.Ids],
  streams: Sequence[tuple[int, int, int]],
  rules: Rules,
  limit: int,
  at_once: int = 0,
) -> list[list[Completion]]:
  """`rules.count` completions of up to `limit` tokens for each prompt.

  Args:
    model: From `Decoder.for_sampling`.
    streams: For each prompt, three numbers (seed, step, problem). They alone decide its random
      draws, however the prompts are batched and wherever they run.
    at_once: Prompts decoded together on each device. 0 is all.
  """
  shards = model.rt.layout.shards("batch")
  B = min(at_once * shards or np.inf, shapes.round_up(len(prompts), shards))
  groups: dict[int, list[Completion]] = {}
  for batch in shapes.batches([len(prompt) for prompt in prompts], int(B)):
    fillers = int(B) - len(batch)
    ids = [prompts[i] for i in batch] + [[0]] * fillers
    seeds = np.array([streams[i] for i in batch] + [(0, 0, 0)] * fillers, np.uint32)
    sampled = _sample_batch(model, ids, seeds, np.arange(B) >= len(batch), rules, limit)
    groups |= zip(batch, sampled, strict=False)
  return [groups[i] for i in range(len(prompts))]


def _sample_batch(
  model: Decoder,
  prompts: Sequence[rows.Ids],
  seed_Bx3: np.ndarray,
  filler_B: np.ndarray,
  rules: Rules,
  limit: int,
) -> list[list[Completion]]:
  layout, R = model.rt.layout, shapes.bucket(limit, 32, 4)
  shared = rows.pack(prompts, [[]] * len(prompts), model.alignment)
  last_B = np.array([prompt[-1] for prompt in prompts], np.int32)
  shared, last_B, filler_B, seed_Bx3 = layout.put((shared, last_B, filler_B, seed_Bx3), "batch")
  capacity = min(FIRST_CAPACITY, R)
  cache, state = prefill(model, shared, last_B, filler_B, seed_Bx3, rules.count, capacity, R)
  ended: dict[int, Completion] = {}
  index = 0
  while True:
    until = layout.put(np.int32(min(index + STRETCH, capacity, limit)))
    own, state = decode(model, cache.replace(own=[]), cache.own, state, until, rules)
    cache = cache.replace(own=own)
    del own
    index, done_BxG = to_host((state.index, state.done_BxG))
    if index == limit or done_BxG.all():
      break
    if can_shrink(layout, done_BxG):
      seats = Seats.fewer(layout, done_BxG)
      ended |= _completions(state)  # Those that go on are replaced later.
      cache = model.select(cache, seats.take)
      state = jax.tree.map(lambda x, take=seats.take: take(x, 0, 1) if x.ndim else x, state)
    if index == capacity:
      capacity = min(2 * capacity, R)
      cache = cache.replace(own=_grow(model, cache.own, capacity))

  ended |= _completions(state)
  return [[ended[b * rules.count + g] for g in range(rules.count)] for b in range(len(prompts))]


def _completions(state: State) -> dict[int, Completion]:
  end = to_host(state)
  if not np.isfinite(end.logp_BxGxR).all():
    raise UserError("The model's logits are not finite. Check its weights and the learning rate.")
  completions = {}
  for (b, g), length in np.ndenumerate(end.length_BxG):
    ids, logp, drawn = (x[b, g, :length] for x in (end.ids_BxGxR, end.logp_BxGxR, end.drawn_BxGxR))
    completions[int(end.place_BxG[b, g])] = Completion(ids, logp, drawn, bool(end.done_BxG[b, g]))
  return completions


@functools.partial(jax.jit, static_argnames=("count", "capacity", "R"))
def prefill(
  model: Decoder,
  shared: rows.Rows,
  last_B: jax.Array,
  filler_B: jax.Array,
  seed_Bx3: jax.Array,
  count: int,
  capacity: int,
  R: int,
) -> tuple[Cache, State]:
  zero_BxG = jnp.zeros((len(last_B), count), jnp.int32)
  zero_BxGxR = jnp.zeros((len(last_B), count, R), jnp.int32)
  sample_BxG = (zero_BxG + jnp.arange(count)).astype(jnp.uint32)
  state = State(
    index=jnp.int32(0),
    place_BxG=jnp.arange(zero_BxG.size).reshape(zero_BxG.shape),
    stream_BxGx4=jnp.dstack([jnp.repeat(seed_Bx3[:, None], count, axis=1), sample_BxG]),
    last_BxG=zero_BxG + last_B[:, None],
    done_BxG=zero_BxG + filler_B[:, None] > 0,
    length_BxG=zero_BxG,
    progress_BxG=zero_BxG,
    ids_BxGxR=zero_BxGxR,
    logp_BxGxR=zero_BxGxR.astype(jnp.float32),
    drawn_BxGxR=zero_BxGxR.astype(bool),
  )
  return model.prefill(shared, count, capacity), _by_batch(model, state)


@functools.partial(jax.jit, static_argnames="rules", donate_argnames=("own", "state"))
def decode(
  model: Decoder,
  cache: Cache,
  own: list[Any],
  state: State,
  until: jax.Array,
  rules: Rules,
) -> tuple[list[Any], State]:
  """Decodes up to token `until`, or until so many have stopped that the batch can shrink."""

  def key_of(stream_4: jax.Array) -> jax.Array:
    return functools.reduce(jax.random.fold_in, stream_4[1:], jax.random.key(stream_4[0]))

  key_BxG = jax.vmap(jax.vmap(key_of))(state.stream_BxGx4)

  def next_token(carry: tuple[list[Any], State]) -> tuple[list[Any], State]:
    own, s = carry
    logits_BxGxV, after = model.step(cache.replace(own=own), s.last_BxG, s.index)

    def draw_one(key: jax.Array, logits_V: jax.Array) -> tuple[jax.Array, jax.Array]:
      key = jax.random.fold_in(key, s.index)
      return draw(key, logits_V, rules.temperature, rules.top_k, rules.top_p)

    token_BxG, logp_BxG = jax.vmap(jax.vmap(draw_one))(key_BxG, logits_BxGxV)
    stops_BxG = jnp.isin(token_BxG, np.array(rules.stop_ids, int))
    drawn_BxG, progress_BxG = ~s.done_BxG, s.progress_BxG
    if rules.budget:
      token_BxG, appended_BxG, progress_BxG = rules.budget.steer(
        token_BxG, stops_BxG, progress_BxG, s.ids_BxGxR, s.index
      )
      drawn_BxG &= ~appended_BxG
    return after.own, s.replace(
      index=s.index + 1,
      last_BxG=token_BxG,
      done_BxG=s.done_BxG | (drawn_BxG & stops_BxG),
      length_BxG=s.length_BxG + ~s.done_BxG,
      progress_BxG=progress_BxG,
      ids_BxGxR=s.ids_BxGxR.at[..., s.index].set(token_BxG),
      logp_BxGxR=s.logp_BxGxR.at[..., s.index].set(jnp.where(drawn_BxG, logp_BxG, 0)),
      drawn_BxGxR=s.drawn_BxGxR.at[..., s.index].set(drawn_BxG),
    )

  def unfinished(carry: tuple[list[Any], State]) -> jax.Array:
    index, done_BxG = carry[1].index, carry[1].done_BxG
    shrinking = (index >= PATIENCE) & can_shrink(model.rt.layout, done_BxG)
    return (index < until) & ~done_BxG.all() & ~shrinking

  own, state = lax.while_loop(unfinished, next_token, (own, state))
  return own, _by_batch(model, state)


_grow = jax.jit(Decoder.grow, static_argnums=2)


def _by_batch(model: Decoder, state: State) -> State:
  return jax.tree.map(lambda x: model.rt.layout.constrain(x, *["batch"][: x.ndim]), state)
