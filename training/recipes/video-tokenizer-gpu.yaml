# The `compact_tokenizer` starter. Its data is `data play --clips 40000 --seed 7`.
task: video_tokenizer
optimizer: muon
evaluation_rows: 2048
model:
  size: 128
  frames: 16
  width: 160
  encoder_blocks: 2
  decoder_blocks: 3
  levels: [7, 5, 5, 5, 5]
  sprite_weight: 10
  code_noise: 0.005
data:
  cached_frames: 400000  # 26 GB of GPU memory
training:
  max_steps: 20000
  per_device_train_batch_size: 384  # single frames
  per_device_eval_batch_size: 512
  dataloader_num_workers: 0  # a batch is a list of indices into the cache
  dataloader_drop_last: true
  learning_rate: 3.0e-3
  adam_beta2: 0.95
  weight_decay: 0.03
  max_grad_norm: 0
  warmup_steps: 100
  lr_scheduler_type: linear
  logging_steps: 500
  eval_strategy: steps
  eval_steps: 10000
  save_steps: 5000
