# The starter video tokenizer, trained on `data play --clips 80000 --seed 7`.
task: scene_tokenizer
optimizer: muon
evaluation_rows: 512
training:
  seed: 0
  max_steps: 5000
  per_device_train_batch_size: 16  # single frames
  per_device_eval_batch_size: 32
  learning_rate: 1.0e-2
  adam_beta2: 0.95
  max_grad_norm: 0  # the subnetworks share no weights, and clipping a global norm would couple their updates
  warmup_steps: 40
  lr_scheduler_type: linear
  logging_steps: 100
  eval_strategy: steps
  eval_steps: 0.125
  save_steps: 0.125
