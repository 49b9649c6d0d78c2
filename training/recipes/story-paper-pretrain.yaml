# StoryBench's zero-shot model: story-paper, pretrained for 3 million steps to generate complete clips.
task: story
evaluation_rows: 2048
model: {width: 1024, layers: 20, heads: 16, text_layers: 2, hint_size: 0, dropout: 0.1}
data: {objective: gen, plan: false, text_length: 77, text_vocab_size: 8192}
sampling: {guidance_scale: 4.0, num_steps: 24, token_order: confidence}
training:
  max_steps: 3000000
  per_device_train_batch_size: 8
  per_device_eval_batch_size: 8
  learning_rate: 1.0e-4
  adam_beta2: 0.96
  weight_decay: 0.045
  warmup_steps: 5000
  lr_scheduler_type: cosine
  logging_steps: 100
  eval_strategy: steps
  eval_steps: 10000
  save_steps: 10000
