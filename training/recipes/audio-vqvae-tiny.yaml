# A smoke test that trains in seconds.
task: audio_vqvae
evaluation_rows: 8
model:
  compression: 1024
  width: 4
  depth: 1
  vocab_size: 32
  code_size: 4
data:
  crop: 4096
training:
  max_steps: 30
  per_device_train_batch_size: 4
  learning_rate: 1.0e-2
  logging_steps: 5
  eval_strategy: steps
  eval_steps: 0.5
  save_steps: 0.5
