# LBPF on the recipe of its base, Up-Down.
about:
  revision: 1
  standing: Written from the paper alone
  baseline: true
  vocabulary: 9488
  departures:
    - >-
      A reconstruction from the paper's abstract and others' notes, as no reference code was found.
      The wiring of the second prediction and its weight are unchecked.
    - Sizes and schedule are those of Luo's Up-Down.
stage: scst
detector: {weights: facebook/detr-resnet-50, resolution: 384}
model:
  forward_weight: 0.5
  attention_dim: 512
  decoder_dim: 1000
  dropout: 0.5
  scheduled_sampling: 0.25
  sampling_every: 5
phases:
  xe:
    objective: xe
    epochs: 30
    lr: 5e-4
    decay_every: [3, 0.8] # [epochs, factor]
    clip_value: 0.1
    batch_captions: 50
  scst:
    objective: scst
    epochs: 20
    lr: 5e-5
    clip_value: 0.1
    batch_images: 10
    baseline: greedy
    samples: 5
    dropout: true
decode: {beam: 5}
