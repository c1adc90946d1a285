# A tiny model learns from nothing when to think about arithmetic, within a token budget (minutes on a laptop)
model: scratch
steps: 400
task:
  name: arithmetic
warmup:
  epochs: 1
  batch: 24
  lr: 1.0e-3
  weight_decay: 0.5          # without it, short mode learns the one-step problems by heart
  short_weight: 3
  train_mode_token: false
  until_short_accuracy: 0.6  # trained longer, short mode solves the hard problems too
method:
  name: mago
  mean_tokens: 9             # always thinking takes 17.6, never thinking 3
  think_penalty: 0.15
  budget_rate: 0.04          # a tight budget needs a penalty near 1.5, and the run is short
  kl: 0
rollout:
  prompts: 32
  samples: 4
  max_tokens: 48
learner:
  zero: 0
  precision: fp32
  lr: 8.0e-5
  mode_lr: 2.0e-3
  lr_fall: 0.6
eval:
  samples: 1
checkpoint:
  every: 100
