# C-ViViT for game stories, on two cores. One token covers 16x16 pixels of two frames.
task: cvivit
optimizer: muon
evaluation_rows: 64
model: {size: 128, patch: 16, width: 160, heads: 4, spatial_layers: 2, temporal_layers: 1, levels: [7, 5, 5, 5, 5]}
training:
  max_steps: 3000
  per_device_train_batch_size: 3
  learning_rate: 5.0e-3
  adam_beta2: 0.95
  warmup_steps: 40
  lr_scheduler_type: linear
  logging_steps: 50
  eval_strategy: steps
  eval_steps: 0.2
  save_steps: 0.2
