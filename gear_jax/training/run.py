"""From a config to the parts of a run. All input is checked here, before any weight is loaded."""

import dataclasses
import functools
from typing import Self

import jax
from ml_collections import ConfigDict

from gear_jax.config import is_taught
from gear_jax.data import loader
from gear_jax.data.prompts import PromptBuilder
from gear_jax.errors import UserError
from gear_jax.model import lora, pretrained, runtime
from gear_jax.policy import Policy
from gear_jax.rewards import gain, terms
from gear_jax.rewards.gear import Gear
from gear_jax.sampling import budget, sampler
from gear_jax.training import plan, update
from gear_jax.training.batches import Passes
from gear_jax.training.checkpoints import Checkpoints
from gear_jax.training.hosts import Hosts
from gear_jax.training.optimiser import Optimiser
from gear_jax.training.rollouts import Roller
from gear_jax.training.teacher import Teacher
from gear_jax.training.trained import open_model
from gear_jax.training.update import State
from gear_jax.training.workdir import Workdir


@dataclasses.dataclass(frozen=True)
class Run:
  config: ConfigDict
  model: pretrained.Pretrained
  rt: runtime.Runtime
  datasets: dict[str, loader.Dataset]
  curriculum: loader.Curriculum
  teacher: Teacher | None  # Writes the completions, where training samples none.
  roller: Roller
  examiner: Roller  # For held-out problems.
  method: update.Method
  passes: Passes
  optimiser: Optimiser

  @classmethod
  def open(cls, config: ConfigDict, folder: Workdir, team: Hosts) -> Self:
    """Builds the run, and either starts its workdir or makes sure that it is this run's."""
    folder.check(config)
    run = cls.build(config, open_model(config.model.name, folder.date))
    contents = {
      "the tokenizer": run.model.tokenizer.fingerprint(),
      "the weights of model.name": run.model.source.fingerprint(),
      "the config.json of model.name": run.model.fingerprint(),
    }
    for split in "train", "eval":
      contents[f"data.{split}"] = run.datasets[split].fingerprint if config.data[split] else ""
    for name, (_, term) in run.roller.reward.terms.items():
      if fingerprint := getattr(term, "fingerprint", None):
        contents[f"the {name} term of the reward"] = fingerprint
    if team.is_first:
      folder.check(config, contents)
      folder.write(config, contents, run.model, run.datasets)
    team.meet()
    if not (shared := Workdir(folder.path)).saved:
      raise UserError(f"{folder.path} is not shared by all hosts. Use a gs:// or network path.")
    shared.check(config, contents)
    return run

  @classmethod
  def build(cls, config: ConfigDict, model: pretrained.Pretrained) -> Self:
    data, rollout, reward, train = config.data, config.rollout, config.reward, config.train
    if not data.train:
      raise UserError("data.train is empty. Name your problems: --config.data.train=FILE.")
    rt = pretrained.local_runtime(config.model.dtype, config.mesh.to_dict(), config.model.attention)
    builder = PromptBuilder(model.tokenizer, data.prompt, data.thinking, reward.whole_prompt)
    weights = reward.alpha, reward.beta, reward.key_jaccard, reward.distractor_jaccard
    shaped = any(weights) and train.objective != "sft"
    datasets = {
      split: loader.load(
        data[split], builder, data.max_prompt_tokens, data.skip_long, shaped and split == "train"
      )
      for split in ("train", "eval")
      if data[split]
    }
    longest = max(dataset.longest for dataset in datasets.values())
    fit = plan.require_fit(config, model.arch, rt, longest)

    curriculum, teacher = loader.Curriculum.of(datasets["train"], data.curriculum), None
    if is_taught(config):
      stop_id = next(i for i in (model.tokenizer.eos_id, *model.stop_ids) if i is not None)
      teacher = Teacher(builder, train.imitate == "quotes", stop_id, rollout.max_new_tokens)
      for prompt in datasets["train"].prompts.values():
        teacher.complete(prompt)

    rules, limit = _rules(config, model), rollout.max_new_tokens
    roller = Roller(builder, _reward(config, rt), rules, limit, fit.decoded, config.seed)
    examined = dataclasses.replace(rules, count=config.eval.samples or rules.count)
    optimiser = Optimiser(
      rt.layout,
      train.learning_rate,
      train.warmup_steps,
      train.weight_decay,
      train.max_grad_norm,
      train.offload,
    )
    examiner = dataclasses.replace(roller, rules=examined)
    temperature = 1.0 if train.objective == "sft" else rollout.temperature
    method = update.Method(train.objective, temperature, train.kl, train.minibatches, train.epochs)
    sampling = datasets, curriculum, teacher, roller, examiner
    passes = fit.passes._replace(keep=fit.keep)
    return cls(config, model, fit.rt, *sampling, method, passes, optimiser)

  def state(self, checkpoints: Checkpoints | None = None) -> State:
    """The newest checkpoint, on this run's devices, or else the base model."""
    model, layout, rank = self.model, self.rt.layout, self.config.model.lora_rank
    base = model.decoder(self.rt, model.frozen(self.rt) if rank or self.method.kl else {})
    frozen, reference = base if rank else base.replace(params={}), base if self.method.kl else None
    weights = frozen.trainable(rank, value_head=self.method.objective == "ppo")
    if checkpoints and checkpoints.newest:
      moments = self.optimiser.abstract(shapes := layout.abstract(weights))
      saved = checkpoints.restore(checkpoints.newest, params=shapes, optimiser=moments)
      return State(frozen, saved["params"], saved["optimiser"], reference)
    trained = {} if rank else model.masters(layout)
    if new := {name: weight for name, weight in weights.items() if name not in trained}:
      trained |= jax.jit(lambda: frozen.placed(lora.initial(new, self.config.seed)))()
    return State(frozen, trained, self.optimiser.initial(trained), reference)


def _reward(config: ConfigDict, rt: runtime.Runtime) -> terms.Reward:
  reward = config.reward
  named: dict[str, tuple[float, terms.Term]] = {
    "key_jaccard": (reward.key_jaccard, terms.key_jaccard),
    "distractor_jaccard": (-reward.distractor_jaccard, terms.distractor_jaccard),
    "format": (reward.format, terms.well_formed),
    "self_repetition": (-reward.self_repetition, terms.self_repetition),
    "overlong": (-float(config.train.objective == "dapo"), terms.overlong),
  }
  if reward.gain:
    verifier = open_model(reward.verifier)
    fingerprint = verifier.source.fingerprint() + verifier.tokenizer.fingerprint()
    load = functools.cache(lambda: Policy(verifier, verifier.decoder(rt, verifier.frozen(rt))))
    named["gain"] = reward.gain, gain.Gain(load, reward.gain_form, fingerprint)
  if reward.function:
    named["function"] = 1, terms.Function(reward.function)
  gear = Gear(reward.alpha, reward.beta, reward.n, reward.accuracy)
  return terms.Reward(gear, {name: term for name, term in named.items() if term[0]})


def _rules(config: ConfigDict, model: pretrained.Pretrained) -> sampler.Rules:
  rollout, limit = config.rollout, None
  if rollout.think_budget:
    limit = budget.for_tokenizer(
      model.tokenizer, rollout.think_budget, config.data.thinking, rollout.think_end
    )
    if (least := limit.tokens + len(limit.closing) + 1) > rollout.max_new_tokens:
      raise UserError(
        f"rollout.think_budget = {limit.tokens} leaves no room for an answer. "
        f"Lower it, or raise rollout.max_new_tokens to {least} or more."
      )
  stop_ids = () if rollout.ignore_eos else model.stop_ids
  return sampler.Rules(
    rollout.group_size, rollout.temperature, rollout.top_k, rollout.top_p, stop_ids, limit
  )
