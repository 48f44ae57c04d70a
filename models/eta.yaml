# ETA, on ORT's depth and schedule.
about:
  revision: 1
  standing: Written from the paper alone
  baseline: true
  vocabulary: 9488
  departures:
    - >-
      A reconstruction from others' notes, as no reference code was found. The gate is unchecked,
      the number of attribute words is ours, and depth and schedule are ORT's.
    - >-
      Attributes come from a linear multiple-instance predictor on frozen features, where the
      original fine-tunes a CNN. Function words are no attributes, and a
      training image's come from a predictor that has not seen it.
stage: scst
detector: {weights: facebook/detr-resnet-50, resolution: 384}
attributes: {words: 1000}
model:
  attribute_words: 10
  encoder_layers: 6
  decoder_layers: 6
  decoder_dim: 512
  heads: 8
  feed_forward_ratio: 4
  dropout: 0.1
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
    dropout: true
decode: {beam: 5}
