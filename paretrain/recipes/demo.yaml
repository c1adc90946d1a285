# A tiny model learns from nothing when to think about arithmetic, within a token budget (minutes on a laptop)
model: scratch
steps: 250
task:
  name: arithmetic
warmup:
  epochs: 1
  batch: 24
  lr: 2.0e-3
  weight_decay: 0.1
  short_weight: 2
  train_mode_token: false
  until_short_accuracy: 0.8
method:
  name: mago
  mean_tokens: 10
  think_penalty: 0.4
  kl: 0
rollout:
  prompts: 16
  samples: 8
  max_tokens: 48
  temperature: 1.0
learner:
  zero: 0
  precision: fp32
  lr: 4.0e-5
  mode_lr: 1.6e-2
eval:
  samples: 1
checkpoint:
  every: 100
