# CPTR as its paper trains it. docs/readings.md explains what the paper leaves open.
about:
  revision: 1
  standing: Written from the paper alone
  vocabulary: 9488 # the paper gives none; this is the usual size for the Karpathy split
  earlier: {phases.scst.samples: 1, vit.dropout: 0.1}
  departures:
    - The ViT, if CPTR reads one, is pre-norm like its weights; the paper's Eq. 4 is post-norm.
    - Word embeddings are multiplied by the root of their width, on which the paper is silent.
    - The paper does not say how many captions of one image a batch holds; the recipe takes 5.
stage: scst
vit: {pretrain: vit21k+2012, resolution: 384, frozen: false, dropout: 0.0}
detector: {weights: facebook/detr-resnet-50, resolution: 384} # only for `reads: grid` or `regions`
model:
  decoder_layers: 4
  decoder_dim: 768
  head_dim: 64
  feed_forward_ratio: 4
  dropout: 0.1
phases:
  xe:
    objective: xe
    epochs: 9
    lr: 3e-5
    decay: [[8, 0.5], [9, 0.25]] # [from epoch, factor]
    batch_captions: 40
    captions_per_image: 5
    select: last
    val_beam: 3
  scst:
    objective: scst
    epochs: 4
    lr: 7.5e-6
    decay: [[3, 0.5]]
    batch_images: 40
    baseline: greedy
    samples: 5 # the paper gives no number, and the encoder's cost is the same
    select: last
    val_beam: 3
decode: {beam: 3}
