"""Plain GEAR on whatever devices there are. Recipes and the command line override it.

gear train --config default --config.model.name=Qwen/Qwen3-4B --config.data.train=mine.jsonl
"""

from ml_collections import ConfigDict

from gear_jax.data.prompts import DEFAULT_TEMPLATE


def get_config() -> ConfigDict:
  config = ConfigDict()
  config.seed = 0

  config.model = model = ConfigDict()
  model.name = "Qwen/Qwen3.5-0.8B"  # A hub name, a folder or a workdir.
  model.dtype = "bfloat16"  # Of matrix products, or float32. Trained weights are always float32.
  model.attention = "auto"  # splash on TPU, cudnn on GPU; blocked runs anywhere.
  model.lora_rank = 0  # Above 0, only adapters of this rank are trained.

  config.data = data = ConfigDict()
  data.train = ""  # A JSON Lines file, a generator's recipe, or a mix of those.
  data.eval = ""  # Held-out problems. Empty for none.
  data.max_prompt_tokens = 32768  # Counted after templating. A prompt is never cut.
  data.skip_long = False  # Skip and count longer prompts, instead of refusing them.
  data.curriculum = ""  # As "16384:100": the first 100 steps take prompts within 16,384 tokens.
  data.prompt = DEFAULT_TEMPLATE
  data.thinking = True  # The chat template's `enable_thinking`.

  config.rollout = rollout = ConfigDict()
  rollout.group_size = 8
  rollout.max_new_tokens = 16384
  rollout.temperature = 1.0
  rollout.top_p = 1.0  # Either filter makes the samples off-policy.
  rollout.top_k = 0
  rollout.ignore_eos = False  # Every completion runs to the limit, for timing.
  rollout.think_budget = 0  # Above 0, the trace is ended for the model after this many tokens.
  rollout.think_end = ""  # With a budget, the first token that holds this text ends it too.
  rollout.prompts_at_once = 0  # On each device. 0 is as many as fit.

  config.reward = reward = ConfigDict()
  reward.alpha = 0.1  # Paid for overlap with the evidence.
  reward.beta = 0.3  # Charged for overlap with the rest of the context.
  reward.n = 3
  reward.whole_prompt = False  # The question, instruction and template are distractor too.
  reward.accuracy = 1.0
  # The weights of other methods' terms: see docs/methods.md.
  reward.key_jaccard = 0.0
  reward.distractor_jaccard = 0.0  # Charged.
  reward.format = 0.0
  reward.self_repetition = 0.0  # Charged.
  reward.gain = 0.0  # LongR's information gain of the trace's quotes.
  reward.gain_form = "relative"  # Or absolute, or thresholded.
  reward.verifier = ""  # The frozen model that measures the gain.
  reward.function = ""  # A term of your own, as FILE.py:NAME.

  config.train = train = ConfigDict()
  train.objective = "gspo"  # Or grpo, dapo, cispo, ppo or sft.
  train.advantages = "guarded"  # Or standard, or centred.
  train.prompts_per_step = 32
  train.steps = 100
  train.learning_rate = 2e-6
  train.warmup_steps = 0  # The rate is constant after these, so a run can be extended.
  train.weight_decay = 0.0
  train.max_grad_norm = 1.0
  train.minibatches = 1  # Updates that share out a step's groups.
  train.epochs = 1  # Passes over those minibatches.
  train.kl = 0.0  # The weight of the divergence from the model before training.
  train.rounds = 4  # For dapo: the most batches that one step samples.
  train.imitate = "traces"  # For sft: worked traces; quotes of the evidence; or own right answers.
  # The rest trade memory for speed, and leave the gradient as it is.
  train.prompts_at_once = 1  # On each device, in one forward and backward pass.
  train.completions_at_once = 0  # At full length; more if shorter. The prompt runs once per lot.
  train.keep = "auto"  # For the backward pass: matmuls, mixers or nothing. auto is what fits.
  train.offload = False  # Keep the optimiser's moments in host memory.

  config.eval = ConfigDict()
  config.eval.every = 20  # Also before the first step and after the last. 0 is only those.
  config.eval.samples = 0  # For each problem. 0 is rollout.group_size.

  config.checkpoint = ConfigDict()
  config.checkpoint.every = 10  # Also after the last step, and when told to stop. 0 is only those.
  config.checkpoint.keep = 2

  # The sizes multiply to the number of devices. One may be -1, for those that are left.
  config.mesh = ConfigDict({"data": 1, "fsdp": -1, "expert": 1, "context": 1, "tensor": 1})

  # What `gear plan` plans for. Training measures the devices that it finds.
  config.plan = ConfigDict({"chip": "", "devices": 0})

  config.hosts = hosts = ConfigDict()
  hosts.detect = False  # Find the other hosts of a TPU pod or a Slurm job.
  hosts.count = 1  # Or name them: how many, which one this is, and the first one's HOST:PORT.
  hosts.index = 0
  hosts.coordinator = ""
  hosts.deadline = 7200  # Seconds. With several hosts, a step that takes longer ends the run.

  return config.lock()
