# StoryBench's fine-tuning: 500,000 steps at a batch size of 64, here 8 on each of 8 GPUs. The paper gives the parameter,
# frame and step counts. The architecture, the learning rate and the sampling settings are this library's.
task: story
evaluation_rows: 2048
model: {width: 1024, layers: 20, heads: 16, text_layers: 2, hint_size: 0, dropout: 0.1}
data: {objective: cont, plan: false, text_length: 77, text_vocab_size: 8192}
sampling: {guidance_scale: 4.0, num_steps: 24, token_order: confidence}
training:
  max_steps: 500000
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
