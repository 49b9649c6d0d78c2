# MUGEN's joint retriever. For a pairwise one, pass --modalities. The paper initializes from the two files below.
task: retriever
evaluation_rows: 2048
data:
  texts: [manual]
  video_backbone:  # S3D_kinetics400.pt
  audio_backbone:  # H.pth.tar
training:
  max_steps: 400000
  per_device_train_batch_size: 16
  per_device_eval_batch_size: 16
  learning_rate: 1.0e-3
  weight_decay: 1.0e-3
  lr_scheduler_type: constant
  max_grad_norm: 0
  logging_steps: 100
  eval_strategy: steps
  eval_steps: 10000
  save_steps: 10000
