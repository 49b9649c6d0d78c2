# C-ViViT for real video at 160x96. StoryBench does not publish its tokenizer's settings. The architecture is the
# config's default, from the open reproduction of Phenaki, and the other settings are this library's.
task: cvivit
data: {perceptual_weight: 0.1, adversarial_weight: 0.1}
training:
  max_steps: 1000000
  per_device_train_batch_size: 8
  learning_rate: 1.0e-4
  adam_beta2: 0.99
  weight_decay: 1.0e-4
  warmup_steps: 10000
  lr_scheduler_type: cosine
  logging_steps: 100
  eval_strategy: steps
  eval_steps: 10000
  save_steps: 10000
