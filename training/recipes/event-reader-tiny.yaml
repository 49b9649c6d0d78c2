# A smoke test that trains in seconds.
task: event_reader
optimizer: muon
evaluation_rows: 8
model: {size: 32, channels: 8, width: 16, layers: 1}
training:
  max_steps: 10
  per_device_train_batch_size: 4
  learning_rate: 1.0e-2
  logging_steps: 5
  eval_strategy: steps
  eval_steps: 0.5
  save_steps: 0.5
