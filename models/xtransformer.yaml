# X-Transformer, as its authors' code trains it.
about:
  revision: 1
  standing: Equal to the authors' code
  baseline: true
  vocabulary: 9488
  departures:
    - The SCST rate is constant, and that phase's batch and cap of 35 epochs are ours.
stage: scst
detector: {weights: facebook/detr-resnet-50, resolution: 384}
model:
  update_dropout: 0.3
  attention_dropout: 0.1
  encoder_layers: 6
  decoder_layers: 6
  decoder_dim: 768
  heads: 8
  feed_forward_ratio: 4
  dropout: 0.5
phases:
  xe:
    objective: xe
    epochs: 70
    lr: 3.61e-4 # the peak of Noam's schedule: (768 x 10,000) ^ -0.5
    warmup_steps: 10000
    inverse_sqrt: true
    betas: [0.9, 0.98]
    batch_captions: 200
    epsilon: 1e-9
    clip_value: 0.1
    optimizer: radam
    label_smoothing: 0.1
    val_beam: 2
  scst:
    objective: scst
    epochs: 35
    lr: 1e-5
    optimizer: radam
    betas: [0.9, 0.98]
    epsilon: 1e-9
    clip_value: 0.1
    batch_images: 32
    baseline: greedy
    samples: 5
    mean_over: words
    dropout: true
    val_beam: 2
decode: {beam: 2}
