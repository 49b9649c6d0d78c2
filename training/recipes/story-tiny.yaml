# A smoke test that trains in seconds. Use it with a tokenizer from cvivit-tiny or video-tokenizer-tiny.
task: story
optimizer: muon
evaluation_rows: 16
model:
  width: 32
  layers: 1
  heads: 2
  hint_size: 4
data:
  text_length: 32
  text_vocab_size: 400
sampling:
  guidance_scale: 2.0
  num_steps: 3
training:
  max_steps: 20
  per_device_train_batch_size: 4
  learning_rate: 1.0e-2
  logging_steps: 5
  eval_strategy: steps
  eval_steps: 0.5
  save_steps: 0.5
