# ORT, as its authors' code trains it.
about:
  revision: 1
  standing: Equal to the authors' code
  baseline: true
  vocabulary: 9488
  departures:
    - SCST starts at the rate that Luo's decay reaches after 30 epochs.
stage: scst
detector: {weights: facebook/detr-resnet-50, resolution: 384}
model:
  encoder_layers: 6
  decoder_layers: 6
  decoder_dim: 512
  heads: 8
  feed_forward_ratio: 4
  dropout: 0.1
  pre_norm: true
  attention_dropout: 0.1
  feature_dropout: 0.5
  xavier: true
  box_offset: 1.0 # the authors' code adds 1 to the boxes' relative sizes
phases:
  xe:
    objective: xe
    epochs: 30
    lr: 4.42e-4 # the peak of Noam's schedule: (512 x 10,000) ^ -0.5
    warmup_steps: 10000
    inverse_sqrt: true
    betas: [0.9, 0.98]
    batch_captions: 75
    epsilon: 1e-9
    clip_value: 0.1
  scst:
    objective: scst
    epochs: 30
    lr: 5.37e-5
    decay_every: [3, 0.8]
    clip_value: 0.1
    batch_images: 10
    baseline: greedy
    samples: 5
    mean_over: words
    dropout: true
decode: {beam: 5}
