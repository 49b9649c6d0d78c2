# The starter generator, trained on `data play --clips 160000 --seed 8`.
task: scene_generator
optimizer: muon
evaluation_rows: 2048
model:
  directions: [text->video, video->text, video->audio, audio->video, text->audio, audio->text]
sampling:
  guidance_scale: 3.0
  top_k: 0
  top_p: 0.9
training:
  seed: 0
  max_steps: 9000
  per_device_train_batch_size: 48
  per_device_eval_batch_size: 48
  learning_rate: 4.0e-3
  adam_beta2: 0.95
  weight_decay: 0.02
  warmup_steps: 50
  lr_scheduler_type: linear
  logging_steps: 100
  eval_strategy: steps
  eval_steps: 1000
  save_steps: 500
