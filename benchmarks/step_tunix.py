"""Tunix's side of `benchmarks.step`: GSPO over float32 weights, with its own sampler.

Tunix needs an older JAX than gear-jax, so this runs in another environment and imports nothing of
ours. Its reward is the completion's length in characters, which costs nothing.
"""

import itertools
import json
import resource
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import transformers
from flax import nnx
from tunix.models.llama3 import model as llama
from tunix.models.llama3 import params as llama_params
from tunix.models.qwen3p5 import model as qwen
from tunix.models.qwen3p5 import params as qwen_params
from tunix.rl import rl_cluster
from tunix.rl.grpo import grpo_learner
from tunix.rl.rollout import base_rollout


def load(folder: str, mesh: jax.sharding.Mesh, remat: str) -> nnx.Module:
  text = transformers.AutoConfig.from_pretrained(folder)
  sizes = {
    "num_layers": text.num_hidden_layers,
    "vocab_size": text.vocab_size,
    "embed_dim": text.hidden_size,
    "hidden_dim": text.intermediate_size,
    "num_heads": text.num_attention_heads,
    "head_dim": text.head_dim,
    "num_kv_heads": text.num_key_value_heads,
    "rope_theta": text.rope_parameters["rope_theta"],
    "norm_eps": text.rms_norm_eps,
  }
  if text.model_type == "llama":
    config = llama.ModelConfig(**sizes, weight_tying=True, remat_config=llama.RematConfig[remat])
    return llama_params.create_model_from_safe_tensors(folder, config, mesh, jnp.float32)
  sizes |= {"dtype": jnp.float32, "param_dtype": jnp.float32, "use_tied_embedding": True}
  config = qwen.ModelConfig(**sizes, remat_config=qwen.RematConfig[remat])
  return qwen_params.create_model_from_safe_tensors(folder, config, mesh, jnp.float32)


def main(job: dict) -> dict:
  B, P, G, R = (job[n] for n in ("prompts", "prompt_tokens", "completions", "completion_tokens"))
  changes = {"train_micro_batch_size": 1, "remat": "NONE"} | job["changes"]
  mesh = jax.make_mesh((1, 1), ("fsdp", "tp"), (jax.sharding.AxisType.Auto,) * 2)
  model, clock = load(job["model"], mesh, changes.pop("remat")), []
  training = {"mini_batch_size": B, "rollout_micro_batch_size": B, "eval_every_n_steps": 10**6}
  cluster = rl_cluster.ClusterConfig(
    role_to_mesh=dict.fromkeys(rl_cluster.Role, mesh),
    gc_collect_after_weight_sync=False,
    training_config=rl_cluster.RLTrainingConfig(
      actor_optimizer=optax.adamw(2e-6), max_steps=job["steps"], **training | changes
    ),
    rollout_config=base_rollout.RolloutConfig(
      max_tokens_to_generate=R,
      max_prompt_length=P,
      kv_cache_size=P + R,
      temperature=1.0,
      eos_tokens=[-1],
    ),
  )

  def tick() -> None:
    jax.block_until_ready(nnx.state(engine.actor_trainer.model))
    clock.append(time.perf_counter())

  class Timed(rl_cluster.RLEngine):
    def generate(self, *args, **kwargs):
      tick()
      sampled = super().generate(*args, **kwargs)
      assert [len(ids) for ids in sampled.tokens] == [R] * (B * G)
      return sampled

  tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
  engine = Timed(actor=model, tokenizer=tokenizer, cluster_config=cluster)
  method = grpo_learner.GRPOConfig(
    loss_algo="gspo-token", num_generations=G, beta=0.0, epsilon=3e-4, epsilon_high=4e-4
  )
  learner = grpo_learner.GRPOLearner(
    engine, method, lambda completions, **_: list(map(len, completions))
  )
  with open(job["texts"]) as file:
    batches = [
      {"prompts": np.array(batch)} for batch in itertools.batched(json.load(file), B, strict=True)
    ]
  with jax.set_mesh(mesh):
    learner.train(batches[: job["steps"]], skip_jit=False)
  tick()
  host = {"peak_bytes_in_use": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}
  return {
    "steps": [{"step": end - start} for start, end in itertools.pairwise(clock)],
    "memory": (jax.devices()[0].memory_stats() or host)["peak_bytes_in_use"],
  }


if __name__ == "__main__":
  print(json.dumps(main(json.loads(sys.argv[1]))))
