# MUGEN's GPT, with the settings of the original scripts: a batch size of 4 on each of 8 GPUs.
task: generator
evaluation_rows: 2048
model:
  style: paper
  directions: [text->video]
  width: 768
  layers: 12
  heads: 8
  dropout: 0.2
  attention_dropout: 0.3
  source_dropout: 0  # the paper has no guidance
data:
  texts: [manual]
  text_length: 128
training:
  max_steps: 600000
  per_device_train_batch_size: 4
  per_device_eval_batch_size: 4
  learning_rate: 3.0e-4
  lr_scheduler_type: cosine
  max_grad_norm: 0
  logging_steps: 100
  eval_strategy: steps
  eval_steps: 10000
  save_steps: 10000
