# RFNet, at the sizes of its authors' code.
about:
  revision: 1
  standing: Read against the authors' code, and differs
  baseline: true
  vocabulary: 9488
  departures:
    - >-
      The CNNs have timm's weights and fixed resolutions, with no flips or crops. Inception-v3 gives
      its last map, 2048 wide and not 1280.
    - >-
      Weights start at PyTorch's defaults, not within 0.1 of zero, and have no weight decay. Dropout
      skips the recurrent state, and stays on in SCST.
    - >-
      SCST lacks the authors' word loss and entropy bonus, and its loss is a sum over words. Epochs,
      clipping, caption length and beam are ours.
stage: scst
cnns:
  networks: # [timm name, resolution]
    - [resnet101.tv_in1k, 448]
    - [inception_v4.tf_in1k, 299]
    - [inception_v3.tf_in1k, 299]
    - [densenet161.tv_in1k, 224]
    - [inception_resnet_v2.tf_in1k, 299]
model:
  review_steps: 8
  common_words: 1000
  attention_dim: 512
  decoder_dim: 512
  dropout: 0.3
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
    label_smoothing: 0.1
  scst:
    objective: scst
    epochs: 20
    lr: 5e-5
    clip_value: 0.1
    batch_images: 10
    baseline: greedy
    samples: 5
    dropout: true
decode: {beam: 3}
