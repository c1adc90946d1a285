# SmolLM2-135M-Instruct with LoRA, on sums or on your own data (two cores, no GPU)
model: HuggingFaceTB/SmolLM2-135M-Instruct
steps: 60
task:
  name: sums
warmup:
  max_pairs: 384
  batch: 6
  lr: 1.0e-3
method:
  name: mago
rollout:
  prompts: 8
  samples: 8
  max_tokens: 192
learner:
  lora_rank: 16
  micro_batch_tokens: 2048
  lr: 5.0e-5
  mode_lr: 1.0e-3
eval:
  problems: 96
  samples: 1
checkpoint:
  every: 20
