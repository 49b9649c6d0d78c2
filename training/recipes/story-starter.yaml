# The starter story model, trained on `data stories --stories 20000 --seed 8`.
task: scene_story
optimizer: muon
model:
  fps: 8
  candidates: 48
sampling:
  guidance_scale: 3.0
  top_p: 0.9
training:
  seed: 0
  max_steps: 7000
  per_device_train_batch_size: 12  # levels, each with four examples
  per_device_eval_batch_size: 12
  learning_rate: 4.0e-3
  adam_beta2: 0.95
  weight_decay: 0.02
  warmup_steps: 50
  lr_scheduler_type: linear
  logging_steps: 100
  eval_strategy: steps
  eval_steps: 1000
  save_steps: 500
