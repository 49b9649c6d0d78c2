# A smoke test that trains in seconds.
task: cvivit
optimizer: muon
evaluation_rows: 16
model: {size: [32, 48], patch: 16, width: 32, heads: 2, spatial_layers: 1, temporal_layers: 1, levels: [5, 5, 3]}
training:
  max_steps: 20
  per_device_train_batch_size: 4
  learning_rate: 1.0e-2
  logging_steps: 5
  eval_strategy: steps
  eval_steps: 0.5
  save_steps: 0.5
