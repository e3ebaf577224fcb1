"""TRL's side of `benchmarks.step`: GSPO over float32 weights, on the same prompts.

Its reward is the completion's share of odd ids, which costs nothing.
"""

import itertools
import json
import resource
import sys
import time
from pathlib import Path

import datasets
import torch
import transformers
import trl


def main(job: dict) -> dict:
  B, P, G, R = (job[n] for n in ("prompts", "prompt_tokens", "completions", "completion_tokens"))
  prompts, on_gpu = json.loads(Path(job["texts"]).read_bytes()), torch.cuda.is_available()
  tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
  assert len(tokenizer.encode(prompts[0])) == P
  # Where the processor has no bfloat16 instructions, autocast is nine times slower than float32.
  settings = {"bf16": on_gpu or job["native_bfloat16"], "gradient_checkpointing": False}
  settings |= {"per_device_train_batch_size": 1} | job["changes"]
  config = trl.GRPOConfig(
    output_dir=f"{job['folder']}/trl",
    importance_sampling_level="sequence",
    loss_type="grpo",
    epsilon=3e-4,
    epsilon_high=4e-4,
    beta=0.0,
    learning_rate=2e-6,
    num_generations=G,
    max_completion_length=R,
    generation_kwargs={"min_new_tokens": R},
    gradient_accumulation_steps=B * G // settings["per_device_train_batch_size"],
    max_steps=job["steps"],
    use_cpu=not on_gpu,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
    **settings,
  )

  def reward(completion_ids, **_):
    assert [len(ids) for ids in completion_ids] == [R] * (B * G)
    return [sum(i % 2 for i in ids) / R for ids in completion_ids]

  clock = []

  class Clock(transformers.TrainerCallback):
    def on_step_end(self, *_, **__):
      if on_gpu:
        torch.cuda.synchronize()
      clock.append(time.perf_counter())

    on_train_begin = on_step_end

  model = transformers.AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)
  data = datasets.Dataset.from_dict({"prompt": prompts})
  trl.GRPOTrainer(
    model, reward, config, data, processing_class=tokenizer, callbacks=[Clock()]
  ).train()
  host = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
  return {
    "steps": [{"step": end - start} for start, end in itertools.pairwise(clock)],
    "memory": torch.cuda.max_memory_allocated() if on_gpu else host,
  }


if __name__ == "__main__":
  print(json.dumps(main(json.loads(sys.argv[1]))))
