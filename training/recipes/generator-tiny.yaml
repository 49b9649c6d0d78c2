# A smoke test that trains in seconds. Use it with a tokenizer from video-tokenizer-tiny.
task: generator
optimizer: muon
model:
  width: 32
  layers: 1
  heads: 2
  hint_size: 4
data:
  text_vocab_size: 400
sampling:
  guidance_scale: 2.0
training:
  max_steps: 30
  per_device_train_batch_size: 4
  learning_rate: 1.0e-2
  logging_steps: 5
  eval_strategy: steps
  eval_steps: 0.5
  save_steps: 0.5
