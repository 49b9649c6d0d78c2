# An audio VQ-VAE for the sound effects. Trains in minutes on two cores.
task: audio_vqvae
model:
  compression: 256
  tracks: [effects]  # music requires much longer training
  width: 32
  depth: 1
  vocab_size: 256
  code_size: 16
  restart_below: 0.03  # most latents are silence
data:
  crop: 8192
training:
  max_steps: 3000
  per_device_train_batch_size: 8
  per_device_eval_batch_size: 32
  learning_rate: 2.0e-3
  adam_beta2: 0.99
  warmup_steps: 50
  bf16: false
  logging_steps: 50
  eval_strategy: steps
  eval_steps: 0.25
  save_steps: 0.25
