# AoANet, as its authors' code trains it.
about:
  revision: 1
  standing: Equal to Luo's ImageCaptioning.pytorch
  baseline: true
  vocabulary: 9488
  departures:
    - The SCST rate is constant, and the beam is ours.
stage: scst
detector: {weights: facebook/detr-resnet-50, resolution: 384}
model:
  encoder_layers: 6
  heads: 8
  aoa_dropout: 0.3
  attention_dropout: 0.1
  decoder_dim: 1024
  dropout: 0.5
  scheduled_sampling: 0.5
  sampling_every: 5
phases:
  xe:
    objective: xe
    epochs: 25
    lr: 2e-4
    decay_every: [3, 0.8] # [epochs, factor]
    clip_value: 0.1
    batch_captions: 50
    label_smoothing: 0.2
  scst:
    objective: scst
    epochs: 15
    lr: 2e-5
    clip_value: 0.1
    batch_images: 10
    baseline: greedy
    samples: 5
    mean_over: words
    dropout: true
decode: {beam: 2}
