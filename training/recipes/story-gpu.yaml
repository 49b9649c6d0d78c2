# A MaskGiT for stories. It needs `data stories --stories 12000`, and a --tokenizer from video-tokenizer-gpu.
task: story
optimizer: muon
evaluation_rows: 128
model:
  width: 384
  layers: 6
  heads: 6
  plan_weight: 0.6
  factorized_plan: true
  timing_frames: 32
data:
  text_length: 64
  plan: events
  drawn_prompts: true
  balance_events: true
  context_noise: 0.06
sampling:
  guidance_scale: 2.0
  temperature: 0.8
  num_steps: 6
training:
  max_steps: 40000
  per_device_train_batch_size: 32  # levels, each with four windows
  per_device_eval_batch_size: 24
  dataloader_drop_last: true
  learning_rate: 3.5e-3
  adam_beta2: 0.95
  weight_decay: 0.06
  warmup_steps: 100
  lr_scheduler_type: linear
  logging_steps: 250
  eval_strategy: steps
  eval_steps: 8000
  save_steps: 1000
