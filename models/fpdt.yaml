# FPDT as its paper trains it. docs/readings.md explains what the paper leaves open.
about:
  revision: 1
  standing: Written from the paper alone
  vocabulary: 10201 # the paper gives none; this is that of M2, whose settings it follows
  departures:
    - Eq. 1 and 2 leave the pairing open; the recipe gives each cell its most similar region.
    - Word embeddings are multiplied by the root of their width, on which the paper is silent.
    - The attention's projections have biases, which the paper's equations lack.
stage: scst
detector: {weights: facebook/detr-resnet-50, resolution: 384}
model:
  features: both
  fusion: true
  fusion_threshold: 0.6
  fusion_rule: best
  memory_slots: 40
  parallel_input: true
  encoder_layers: 3
  decoder_layers: 3
  decoder_dim: 512
  heads: 8
  feed_forward_ratio: 4
  dropout: 0.1
phases:
  xe:
    objective: xe
    epochs: 30 # a cap of ours; patience is the paper's rule
    lr: 1e-4 # Eq. 11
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
    baseline: beam_mean # Eq. 10
    samples: 5
    patience: 5
    val_beam: 5
decode: {beam: 5}
