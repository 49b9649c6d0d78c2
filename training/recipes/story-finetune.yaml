# Fine-tunes the starter story model on game stories.
task: scene_story
optimizer: muon
from_pretrained: starter
evaluation_rows: 48
training:
  max_steps: 200
  per_device_train_batch_size: 6  # levels, each with four examples
  per_device_eval_batch_size: 12
  learning_rate: 2.0e-4
  adam_beta2: 0.95
  warmup_steps: 10
  lr_scheduler_type: linear
  logging_steps: 20
  eval_strategy: steps
  eval_steps: 0.5
  save_steps: 0.5
