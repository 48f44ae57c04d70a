# The Transformer of Luo's ImageCaptioning.pytorch, with FPDT's sizes and schedule.
about:
  revision: 1
  standing: Equal to Luo's ImageCaptioning.pytorch
  baseline: true
  vocabulary: 10201 # that of M2, whose settings FPDT follows
  departures:
    - The sizes and the schedule are FPDT's, to which it is a control, and not Luo's.
stage: scst
detector: {weights: facebook/detr-resnet-50, resolution: 384}
model:
  features: regions
  encoder_layers: 3
  decoder_layers: 3
  decoder_dim: 512
  heads: 8
  feed_forward_ratio: 4
  dropout: 0.1
  pre_norm: true
  attention_dropout: 0.1
  feature_dropout: 0.5
  xavier: true
phases:
  xe:
    objective: xe
    epochs: 30
    lr: 1e-4
    warmup_epochs: 3
    decay: [[11, 0.2], [13, 0.04]] # [from epoch, factor]
    batch_captions: 50
    patience: 5
    val_beam: 5
  scst:
    objective: scst
    epochs: 30
    lr: 5e-6
    batch_images: 10
    baseline: beam_mean
    samples: 5
    patience: 5
    val_beam: 5
decode: {beam: 5}
