# A text-to-video GPT. Trains in about seven minutes on two cores.
task: generator
optimizer: muon
model:
  width: 192
  layers: 4
  heads: 3
sampling:
  guidance_scale: 2.0
  top_k: 100
  top_p: 0.93  # lower values generate too few objects, and higher values too many
training:
  max_steps: 2200
  per_device_train_batch_size: 4
  per_device_eval_batch_size: 4
  learning_rate: 7.0e-3
  adam_beta2: 0.95
  warmup_steps: 30
  lr_scheduler_type: linear
  logging_steps: 25
  eval_strategy: steps
  eval_steps: 0.25
  save_steps: 0.25
