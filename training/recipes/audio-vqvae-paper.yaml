# MUGEN's audio VQ-VAE.
task: audio_vqvae
evaluation_rows: 2048
model:
  compression: 256
training:
  max_steps: 1000000
  per_device_train_batch_size: 4
  per_device_eval_batch_size: 4
  learning_rate: 3.0e-4
  warmup_steps: 100
  ema_decay: 0.999  # the original checkpoints contain averaged weights; this decay is not from the paper
  lr_scheduler_type: constant_with_warmup
  logging_steps: 100
  eval_strategy: steps
  eval_steps: 20000
  save_steps: 20000
