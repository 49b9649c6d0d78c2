# A MaskGiT for stories, on two cores. Use it with a tokenizer from video-tokenizer-cpu or cvivit-cpu.
task: story
optimizer: muon
model:
  width: 160
  layers: 4
  heads: 4
data:
  text_length: 32
  text_vocab_size: 600
  context_noise: 0.06
sampling:
  guidance_scale: 2.0
  temperature: 0.7
  num_steps: 12
training:
  max_steps: 4000
  per_device_train_batch_size: 4
  per_device_eval_batch_size: 8
  learning_rate: 6.0e-3
  adam_beta2: 0.95
  warmup_steps: 30
  lr_scheduler_type: linear
  logging_steps: 25
  eval_strategy: steps
  eval_steps: 0.125
  save_steps: 0.125
