# M2, as its authors' code trains it. The epoch caps are ours; patience is their rule.
about:
  revision: 1
  standing: Equal to the authors' code
  baseline: true
  vocabulary: 10201
  departures:
    - >-
      Faults of the authors' code are not reproduced. Here the position table stays sinusoidal,
      padding is masked, and repeated words stay in the captions.
    - >-
      The SCST reward has one document an image. Beams are drawn without
      dropout, and a caption's log-probability is not divided by 20.
stage: scst
detector: {weights: facebook/detr-resnet-50, resolution: 384}
model:
  memory_slots: 40
  encoder_layers: 3
  decoder_layers: 3
  decoder_dim: 512
  heads: 8
  feed_forward_ratio: 4
  dropout: 0.1
  plain_embeddings: true
  output_bias: false
  xavier: true
phases:
  xe:
    objective: xe
    epochs: 30
    lr: 4.42e-4 # the peak of Noam's schedule: (512 x 10,000) ^ -0.5
    warmup_steps: 10000
    inverse_sqrt: true
    betas: [0.9, 0.98]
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
    reward_end: false
    dropout: true
    patience: 5
    val_beam: 5
decode: {beam: 5}
