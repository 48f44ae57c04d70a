# GCN-LSTM, at X-modaler's sizes. graphs.images adds the semantic model.
about:
  revision: 1
  standing: Equal to X-modaler
  baseline: true
  vocabulary: 10200
  departures:
    - Directions and distances between boxes are measured in the image resized to a square.
    - X-modaler also has dropout inside the attention and on the second LSTM's input.
    - Sizes and XE rate are X-modaler's, the rest of the schedule is Luo's, and the beam is ours.
stage: scst
detector: {weights: facebook/detr-resnet-50, resolution: 384}
graphs: {predicates: 20}
model:
  graph_dim: 2048
  semantic_weight: 0.7
  projections: false
  attention_dim: 512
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
