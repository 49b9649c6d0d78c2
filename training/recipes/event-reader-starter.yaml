# The starter event reader, trained on `data play --clips 80000 --seed 7`.
# Its --tokenizer is video-tokenizer-cpu, trained on the same clips.
task: event_reader
optimizer: muon
training:
  seed: 0
  max_steps: 9000
  per_device_train_batch_size: 8
  per_device_eval_batch_size: 8
  learning_rate: 3.0e-3
  adam_beta2: 0.95
  warmup_steps: 50
  lr_scheduler_type: linear
  logging_steps: 50
  eval_strategy: steps
  eval_steps: 0.125
  save_steps: 0.125
