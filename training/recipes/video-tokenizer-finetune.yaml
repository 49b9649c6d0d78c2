# Fine-tunes the `compact_tokenizer` starter, which was trained only on game frames, on other video.
task: video_tokenizer
optimizer: muon
from_pretrained: starter
evaluation_rows: 64
training:
  max_steps: 300
  per_device_train_batch_size: 8  # single frames
  per_device_eval_batch_size: 32
  learning_rate: 1.0e-3
  adam_beta2: 0.95
  warmup_steps: 10
  lr_scheduler_type: linear
  logging_steps: 25
  eval_strategy: steps
  eval_steps: 0.5
  save_steps: 0.5
