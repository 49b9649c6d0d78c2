# A smoke test that trains in seconds. The policy does not improve.
task: agent
model:
  size: 32
  depths: [4, 4]
  features: 16
  frame_skip: 6
data:
  timeout: 60
training:
  total_timesteps: 640
  num_envs: 4
  n_steps: 16
  batch_size: 64
  n_epochs: 1
  evaluation_levels: 4
