# The compact video tokenizer. Trains in about three minutes on two cores.
task: video_tokenizer
optimizer: muon
model:
  size: 128
  frames: 16
  width: 64
  levels: [7, 5, 5, 3, 3]  # 1,575 codes; more give sharper frames, but slow down the generator's output layer
training:
  max_steps: 4200
  per_device_train_batch_size: 16  # single frames
  per_device_eval_batch_size: 64
  learning_rate: 1.0e-2
  adam_beta2: 0.95
  warmup_steps: 40
  lr_scheduler_type: linear
  logging_steps: 50
  eval_strategy: steps
  eval_steps: 0.2
  save_steps: 0.2
