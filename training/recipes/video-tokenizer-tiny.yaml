# A smoke test that trains in seconds. It learns little more than the themes' colors.
task: video_tokenizer
optimizer: muon
model:
  size: 32
  frames: 4
  width: 16
  decoder_blocks: 1
  levels: [5, 5, 3]
training:
  max_steps: 30
  per_device_train_batch_size: 8
  learning_rate: 1.0e-2
  logging_steps: 5
  eval_strategy: steps
  eval_steps: 0.5
  save_steps: 0.5
