# A smoke test that trains in seconds.
task: retriever
optimizer: muon
model:
  style: compact
  size: 32
  frames: 4
  antialias: true
  text_length: 64
  text_vocab_size: 400
  embedding_size: 16
  width: 16
  layers: 1
  initial_temperature: 2.5
training:
  max_steps: 30
  per_device_train_batch_size: 12
  learning_rate: 5.0e-3
  logging_steps: 5
  eval_strategy: steps
  eval_steps: 0.5
  save_steps: 0.5
