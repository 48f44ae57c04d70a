# Show and Tell, as show_tell in Luo's ImageCaptioning.pytorch.
about:
  revision: 1
  standing: Equal to Luo's ImageCaptioning.pytorch
  baseline: true
  vocabulary: 9488
  departures:
    - The image vector is the mean of the grid that all models share, not a CNN's own output.
    - The schedule is that of Luo's ImageCaptioning.pytorch, not the original paper's.
stage: scst
detector: {weights: facebook/detr-resnet-50, resolution: 384}
model:
  features: grid
  decoder_dim: 512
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
decode: {beam: 5}
