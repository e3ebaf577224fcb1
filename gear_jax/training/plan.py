"""Whether a config fits its devices, and the fastest way of cutting a step so that it does."""

import dataclasses
import logging
import math
import os
from typing import NamedTuple

import jax
from ml_collections import ConfigDict

from gear_jax.config import is_taught
from gear_jax.errors import UserError
from gear_jax.model import pretrained, runtime, sharding
from gear_jax.model.architecture import ATTENTION, Architecture
from gear_jax.model.decoder import Decoder
from gear_jax.training import memory
from gear_jax.training.batches import Passes

GIB = 2**30


class Chip(NamedTuple):
  name: str
  platform: str
  memory: float
  flops: float = 0  # Dense, in bfloat16.

  @property
  def comfortable(self) -> float:
    """What may be spent on speed. The rest covers the estimate's error, and other programs."""
    return self.memory * (0.4 if self.platform == "cpu" else 0.75)


CHIPS = {
  chip.name: chip
  for chip in [
    Chip("v5e", "tpu", 16 * GIB, 197e12),
    Chip("v5p", "tpu", 96 * GIB, 459e12),
    Chip("v6e", "tpu", 32 * GIB, 920e12),
    Chip("h100", "gpu", 80e9 * pretrained.GPU_SHARE, 989e12),
    Chip("h200", "gpu", 141e9 * pretrained.GPU_SHARE, 989e12),
  ]
}


@dataclasses.dataclass(frozen=True)
class Plan:
  config: ConfigDict
  chip: Chip
  model: Decoder  # Without weights.
  prompt: int  # The longest.
  passes: Passes
  decoded: int  # Prompts at once on each device.
  frozen: list[Architecture]

  @property
  def rt(self) -> runtime.Runtime:
    return self.model.rt

  def parts(self) -> dict[str, memory.Parts]:
    config, rank = self.config, self.config.model.lora_rank
    G, at_once = _group_size(config), self.passes.prompts * self.rt.layout.shards("batch")
    several = config.train.prompts_per_step * math.ceil(G / self.passes.completions) > at_once
    groups = Passes(
      self.decoded, max(config.rollout.group_size, config.eval.samples), self.passes.limit
    )
    return {
      "always": memory.resident(self.model, rank, config.train.offload, self.frozen),
      "sampling": memory.sampling(self.model, rank, self.prompt, groups),
      "update": memory.update(self.model, rank, self.prompt, self.passes, several),
    }

  def total(self, phase: str) -> float:
    parts = self.parts()
    return sum(parts["always"].values()) + sum(parts[phase].values())

  @property
  def peak(self) -> float:
    return max(self.total("sampling"), self.total("update"))

  def keep(self, length: int) -> str:
    """`train.keep` for a pass whose rows have this length. Short rows can afford to keep more."""
    spare = max(self.chip.comfortable - self.total("update"), 0)
    room = (spare + self.parts()["update"]["kept activations"]) / (self.passes.prompts * length)
    fit = (keep for keep in _keeps(self.config) if memory.kept_per_token(self.model, keep) <= room)
    return next(fit, self.rt.keep)


def make(
  config: ConfigDict, arch: Architecture, rt: runtime.Runtime, prompt: int, chip: Chip
) -> Plan:
  """Settles the keys that were left open: each takes its fastest value that fits in comfort."""
  train, rollout, G = config.train, config.rollout, _group_size(config)
  frozen = [arch] if config.model.lora_rank or train.kl else []
  frozen += [pretrained.Pretrained(config.reward.verifier).arch] if config.reward.gain else []
  share = math.ceil(train.prompts_per_step / rt.layout.shards("batch"))

  def splits(whole: int, given: int) -> list[int]:
    even = {math.ceil(whole / parts) for parts in range(1, whole + 1)}
    return [min(given, whole)] if given else sorted(even, reverse=True)

  def plan(completions: int, keep: str) -> Plan:
    model = Decoder({}, arch, dataclasses.replace(rt, keep=keep), arch.vocabulary)
    rows = min(train.prompts_at_once, share * math.ceil(G / completions))
    passes = Passes(rows, completions, rollout.max_new_tokens, G)
    return Plan(config, chip, model, prompt, passes, 1, frozen)

  def first_to_fit(phase: str, plans: list[Plan]) -> Plan:
    least = plans[-1].total(phase)
    enough = chip.comfortable if least <= chip.comfortable else 1.05 * least
    return next(plan for plan in plans if plan.total(phase) <= enough)

  lots = splits(G, train.completions_at_once)
  best = first_to_fit("update", [plan(lot, keep) for lot in lots for keep in _keeps(config)])
  counts = splits(share, rollout.prompts_at_once)
  return first_to_fit("sampling", [dataclasses.replace(best, decoded=count) for count in counts])


def for_config(config: ConfigDict) -> Plan:
  """From the model's config.json alone, for `plan.chip` or else for the devices at hand."""
  if config.plan.chip and config.plan.chip not in CHIPS:
    raise UserError(f"plan.chip = {config.plan.chip!r} is unknown. Choose from {', '.join(CHIPS)}.")
  chip = CHIPS.get(config.plan.chip) or _local_chip()
  devices = config.plan.devices or (1 if config.plan.chip else jax.device_count())
  layout = sharding.Layout(sharding.abstract_mesh(config.mesh.to_dict(), devices))
  rt = runtime.choose(layout, chip.platform, config.model.dtype, config.model.attention)
  arch = pretrained.Pretrained(config.model.name).arch
  return make(config, arch, rt, config.data.max_prompt_tokens, chip)


def require_fit(config: ConfigDict, arch: Architecture, rt: runtime.Runtime, prompt: int) -> Plan:
  """The plan for the devices at hand, and the longest prompt that the data really has."""
  plan = make(config, arch, rt, prompt, _local_chip())
  refuse_unless_it_fits(plan)
  if (longest := prompt + config.rollout.max_new_tokens) > arch.positions:
    logging.getLogger(__name__).warning(
      "A completion may reach position %d, but the model was made for %d.", longest, arch.positions
    )
  return plan


def refuse_unless_it_fits(plan: Plan) -> None:
  if plan.peak <= plan.chip.memory:
    return
  config, parts = plan.config, plan.parts()
  phase = max("sampling", "update", key=plan.total)
  every = parts["always"] | parts[phase]
  largest = max(every, key=every.__getitem__)
  if largest in ("optimiser", "master weights", "gradients"):
    remedies = ["train.offload=True"] * (not config.train.offload) + ["model.lora_rank=16"]
    remedies.append("more devices on mesh.fsdp")
  else:
    remedies = ["more devices on mesh.tensor"]
    if not largest.endswith("weights"):
      remedies += ["a lower rollout.max_new_tokens or data.max_prompt_tokens"]
      remedies += ["the defaults of train.keep and the keys that end in at_once"]
  raise UserError(
    f"The {phase} needs about {plan.peak / GIB:.1f} GiB on each device, and one {plan.chip.name} "
    f"has {plan.chip.memory / GIB:.1f}. The largest part is the {largest}. "
    f"Try {', or '.join(remedies)}."
  )


def table(plan: Plan) -> str:
  config, chip, arch, mesh = plan.config, plan.chip, plan.model.arch, plan.rt.layout.mesh
  B, G, R = config.train.prompts_per_step, _group_size(config), plan.passes.limit
  axes = ", ".join(f"{name}={size}" for name, size in mesh.shape.items() if size > 1)
  lines = [
    f"{config.model.name}: {arch.parameter_count / 1e9:.2f}B parameters on {mesh.size} x "
    f"{chip.name} ({axes or 'no mesh'})",
    f"A step at its longest: {B} prompts of {plan.prompt:,} tokens, {G} completions of {R:,} each",
    "\nEstimated GiB on each device",
  ]
  for phase, parts in plan.parts().items():
    lines += [f"  {phase:10}{name:20}{size / GIB:7.2f}" for name, size in parts.items() if size]
  lines.append(f"  {'peak':30}{plan.peak / GIB:7.2f} of {chip.memory / GIB:.1f}")

  lots = math.ceil(G / plan.passes.completions)
  tokens, flops = B * (lots * plan.prompt + G * R), B * update_flops(arch, plan.prompt, G, R, lots)
  floor = f", {flops / chip.flops / mesh.size:.0f} s at the chips' peak" if chip.flops else ""
  verdict = "with room to spare" if plan.peak <= chip.comfortable else "with little to spare"
  lines += [
    "\nWork in a step",
    f"  sampling  {B * plan.prompt:,} tokens of prefill and {B * G * R:,} decoded, "
    f"with rollout.prompts_at_once={plan.decoded}",
    f"  update    {tokens:,} tokens ({B * G * (plan.prompt + R):,} without the shared prompt), "
    f"with train.completions_at_once={plan.passes.completions} and train.keep={plan.rt.keep}",
    f"            {flops / 1e12:,.1f} TFLOP{floor}",
    f"\nIt fits, {verdict}." if plan.peak <= chip.memory else "\nIt does not fit.",
  ]
  return "\n".join(lines)


def update_flops(arch: Architecture, P: int, G: int, R: int, lots: int = 1) -> float:
  """Of one group's forward and backward pass: the weights' products and attention's."""
  per_token = 0.0
  for name, weight in arch.weights().items():
    if name.startswith("layers.") and weight.is_matrix:
      used = arch.experts_per_token / arch.experts if ".experts." in name else 1
      per_token += used * math.prod(weight.shape)
  pairs = lots * P * P / 2 + G * R * (P + R / 2)
  per_pair = 2 * arch.heads * arch.head_width * arch.count(ATTENTION)
  head = G * R * arch.vocabulary * arch.width
  return 6 * ((lots * P + G * R) * per_token + pairs * per_pair + head)


def _keeps(config: ConfigDict) -> list[str]:
  """The fastest first."""
  return ["matmuls", "mixers", "nothing"] if config.train.keep == "auto" else [config.train.keep]


def _group_size(config: ConfigDict) -> int:
  return 1 if is_taught(config) else config.rollout.group_size


def _local_chip() -> Chip:
  device = jax.local_devices()[0]
  if device.platform == "cpu":  # Simulated devices share the machine's memory.
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / jax.local_device_count()
    return Chip("CPU device", "cpu", size)
  # Whole GiB, so that all hosts come to one plan.
  return Chip(
    device.device_kind, device.platform, device.memory_stats()["bytes_limit"] // GIB * GIB
  )
