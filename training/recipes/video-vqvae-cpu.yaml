# The paper's architecture, scaled down to train in minutes on two cores.
# In the same time, video-tokenizer-cpu reaches a higher quality.
task: video_vqvae
model:
  size: 64
  frames: 8
  downsample: [2, 8, 8]
  width: 48
  blocks: 1
  vocab_size: 512
  code_size: 16
  restart_below: 0.1  # a batch has only two latents for each code
training:
  max_steps: 2500
  per_device_train_batch_size: 4
  learning_rate: 2.0e-3
  warmup_steps: 50
  logging_steps: 50
  eval_strategy: steps
  eval_steps: 0.25
  save_steps: 0.25
