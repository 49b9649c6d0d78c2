# A joint retriever with small encoders. Trains in minutes on two cores.
task: retriever
optimizer: muon
model:
  style: compact
  size: 64
  frames: 16
  antialias: true
  text_length: 64
  embedding_size: 128
  width: 96
  initial_temperature: 2.5  # the paper's 0.07 is a logit scale of 1.07, which takes thousands of steps to grow
training:
  max_steps: 1000
  per_device_train_batch_size: 64
  per_device_eval_batch_size: 64
  learning_rate: 3.0e-3
  adam_beta2: 0.95
  warmup_steps: 30
  logging_steps: 25
  eval_strategy: steps
  eval_steps: 0.25
  save_steps: 0.25
