# The starter audio tokenizer, trained on `data play --clips 80000 --seed 7`.
task: effect_tokenizer
training:
  seed: 0
  max_steps: 700
  per_device_train_batch_size: 16
  per_device_eval_batch_size: 32
  learning_rate: 5.0e-3
  adam_beta2: 0.95
  max_grad_norm: 0
  warmup_steps: 30
  lr_scheduler_type: linear
  logging_steps: 100
  eval_strategy: steps
  eval_steps: 700
  save_steps: 350
