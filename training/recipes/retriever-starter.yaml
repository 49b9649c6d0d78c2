# The starter retriever, trained on `data play --clips 80000 --seed 7`.
task: retriever
optimizer: muon
evaluation_rows: 1024
model:
  style: compact
  size: 64
  frames: 16
  antialias: true
  text_length: 64
  embedding_size: 128
  width: 128
  dropout: 0
  initial_temperature: 2.8
data:
  drawn_size: 128  # the size of evaluated videos, which the processor then halves
training:
  seed: 0
  max_steps: 2400
  per_device_train_batch_size: 64
  per_device_eval_batch_size: 64
  learning_rate: 3.0e-3
  adam_beta2: 0.95
  warmup_steps: 30
  logging_steps: 25
  eval_strategy: steps
  eval_steps: 0.125
  save_steps: 0.125
