# MUGEN's 3D VQ-VAE, with the settings of the original script: a batch size of 4 on each of 8 GPUs.
# The paper's text gives a learning rate of 0.003 and a batch size of 8.
task: video_vqvae
evaluation_rows: 2048
training:
  max_steps: 600000
  per_device_train_batch_size: 4
  per_device_eval_batch_size: 4
  learning_rate: 3.0e-4
  lr_scheduler_type: constant
  logging_steps: 100
  eval_strategy: steps
  eval_steps: 10000
  save_steps: 10000
