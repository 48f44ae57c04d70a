# SGAE on its authors' schedule. The rate falls by 0.8 every 5 epochs, through all four phases.
about:
  revision: 1
  standing: Read against the authors' code, and differs
  baseline: true
  vocabulary: 9488
  departures:
    - >-
      Image nodes are regions, and relations if supplied. Detected object and attribute labels are
      not used.
    - >-
      One decoder serves all phases, where the authors' code has two, and no network precedes the
      dictionary. The decoder reads the mean node, not the mean region, so pretraining sees no image.
    - >-
      Graphs are of one caption, not of all five, with embeddings of their own and a node for each
      attribute. The dictionary starts larger, and its rate decays.
    - >-
      Each phase starts a new optimizer and new scheduled sampling. The SCST cap is ours, and its loss
      is a sum over words.
stage: scst
detector: {weights: facebook/detr-resnet-50, resolution: 384}
graphs: {predicates: 20}
model:
  dictionary_size: 10000
  attention_dim: 512
  decoder_dim: 1000
  dropout: 0.5
  scheduled_sampling: 0.25
  sampling_every: 5
phases:
  sentences: # rebuild each caption from its own graph
    objective: xe
    epochs: 10
    lr: 5e-4
    decay_every: [5, 0.8]
    clip_value: 0.1
    batch_captions: 500
    pretraining: true
    select: last
  dictionary: # the same, through the dictionary
    objective: xe
    epochs: 10
    lr: 3.2e-4
    decay_every: [5, 0.8]
    clip_value: 0.1
    batch_captions: 500
    pretraining: true
    select: last
  xe:
    objective: xe
    epochs: 20
    lr: 2.048e-4
    decay_every: [5, 0.8]
    clip_value: 0.1
    batch_captions: 500
  scst:
    objective: scst
    epochs: 20
    lr: 8.39e-5
    decay_every: [5, 0.8]
    clip_value: 0.1
    batch_images: 100
    baseline: greedy
    samples: 5
    dropout: true
decode: {beam: 5}
