# A smoke test that trains in seconds.
task: video_vqvae
model:
  size: 32
  frames: 4
  downsample: [2, 16, 16]
  width: 8
  blocks: 1
  vocab_size: 32
  code_size: 4
training:
  max_steps: 30
  per_device_train_batch_size: 4
  learning_rate: 1.0e-2
  logging_steps: 5
  eval_strategy: steps
  eval_steps: 0.5
  save_steps: 0.5
