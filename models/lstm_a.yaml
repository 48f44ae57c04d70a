# LSTM-A3, at X-modaler's sizes.
about:
  revision: 1
  standing: Equal to X-modaler
  baseline: true
  vocabulary: 10200
  departures:
    - >-
      Attributes come from a linear multiple-instance predictor on frozen features, where the
      original fine-tunes a CNN. Function words are no attributes, and a
      training image's come from a predictor that has not seen it.
    - The image vector is the mean of the grid that all models share, not a CNN's own output.
    - The variant is A3. Other papers often quote A5, which is `variant=A5`.
    - Sizes, XE rate and beam are X-modaler's, and the rest of the schedule is Luo's.
stage: scst
detector: {weights: facebook/detr-resnet-50, resolution: 384}
attributes: {words: 1000}
model:
  features: grid
  variant: A3
  rectified_words: true
  decoder_dim: 1024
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
    mean_over: words
    dropout: true
decode: {beam: 3}
