# A GPT for all six directions. It needs `data play --clips 100000`, and a --tokenizer from video-tokenizer-gpu.
task: generator
optimizer: muon
evaluation_rows: 480
model:
  directions: [text->video, video->text, video->audio, audio->video, text->audio, audio->text]
  width: 384
  layers: 8
  heads: 6
  local_attention: false
  plan_weight: 0.5
  factorized_plan: true
data:
  audio_tokenizer: starter
  texts: [auto]  # the targets of the directions that generate text
  text_length: 96  # as many as the audio tokens, so that the six directions have three sequence lengths to compile
  plan: events
  drawn_prompts: true
  balance_events: true
  direction_weights: {text->video: 16, video->text: 2, audio->video: 1.5, video->audio: 1.2, text->audio: 0.7, audio->text: 0.7}
sampling:
  guidance_scale: 2.0
  top_k: 100
  top_p: 0.9
training:
  max_steps: 40000
  per_device_train_batch_size: 48
  per_device_eval_batch_size: 48
  dataloader_drop_last: true
  learning_rate: 3.0e-3
  adam_beta2: 0.95
  weight_decay: 0.06
  warmup_steps: 100
  lr_scheduler_type: linear
  logging_steps: 250
  eval_strategy: steps
  eval_steps: 8000
  save_steps: 1000
