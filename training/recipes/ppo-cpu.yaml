# An agent that outperforms a random policy. Trains in minutes on two cores.
task: agent
model:
  depths: [8, 16, 16]  # half the original's
  frame_skip: 4  # a jump requires holding and releasing a button, which per-frame exploration rarely does
data:
  timeout: 600
  discount: 0.99  # per frame; the original's 0.999 requires much longer training
  kill_monster_reward: 1.0
training:
  total_timesteps: 300000
  num_envs: 32
  n_steps: 64
  batch_size: 256
  n_epochs: 2
  learning_rate: 1.0e-3
