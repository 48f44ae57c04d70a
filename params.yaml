version: 1
profile: demo # demo, flickr8k or paper
store: .store # features, checkpoints and runs; several workspaces may share one
launcher: local # or slurm, which sends features and training to a cluster (docs/clusters.md)
slurm: {minutes: 720, cpus_per_task: 4, gpus_per_task: 1}
photos: true # false keeps the dataset's photos and reference captions out of the reports
tensorboard: true # live curves: `tensorboard --logdir logs`
spice: null # `bench setup-spice DIR` prints what switches SPICE on

# The files in ablations/ that `dvc repro` runs.
studies:
  - headline
  - cptr_table1
  - cptr_table2
  - cptr_table3
  - fpdt_table1
  - fpdt_table2
  - fpdt_table3
  - fpdt_threshold
  - fpdt_components
  - scst
# These models' rows are trained first, and can be read in the report while the baselines train.
first: [cptr, fpdt]
only: null # [cptr] would train CPTR's rows alone, and show the others as not run
# A profile changes data, sizes and schedules. It overrides the models' recipes in this order:
#   set        for every model
#   baselines  for every baseline, each of which takes the settings that it has
#   models     for the models that a key names
# `in_studies` has further changes for studies, sweeps and searches. `stand_ins` replaces the values
# that a study takes from a paper.
profiles:
  demo:
    description: >-
      Generated scenes and tiny models show that the pipeline works.
      These numbers are no evidence about the papers.
    # With 256 training scenes, LBPF hardly learns to use the image.
    data: {path: demo, demo_images: [320, 64, 64]}
    jobs: 2
    set:
      vit: {frozen: true}
      detector: {resolution: 128, max_regions: 20}
      cnns: {networks: [[resnet50.a1_in1k, 96], [resnet18.a1_in1k, 96]]}
      attributes: {epochs: 8}
      xe:
        epochs: 5
        lr: 4e-3
        warmup_epochs: 0
        warmup_steps: 30
        inverse_sqrt: false
        decay_every: null
        decay: [[5, 0.3]]
        patience_after_decay: true
        clip_norm: 1.0
        select: best
        val_beam: 1
      scst: {epochs: 1, lr: 1e-4, decay: [], val_beam: 1}
      score: {max_refs: 5}
    baselines:
      decoder_dim: 48
      attention_dim: 48
      graph_dim: 48
      encoder_layers: 1
      decoder_layers: 1
      heads: 4
      dropout: 0.1
      feature_dropout: 0.1
      aoa_dropout: 0.1
      update_dropout: 0.1
      xe.batch_captions: 50
      scst.batch_images: 10
    models:
      cptr: {resolution: 64, decoder_dim: 48, head_dim: 16, scst: {batch_images: 10}}
      fpdt:
        encoder_layers: 1
        decoder_layers: 1
        decoder_dim: 48
        heads: 4
        t: 0.6
      rfnet: {review_steps: 2}
      sgae:
        dictionary_size: 100
        sentences: {epochs: 2, lr: 4e-3, batch_captions: 50}
        dictionary: {epochs: 2, lr: 4e-3, batch_captions: 50}
      clipcap:
        pretrain: vit21k+2012
        resolution: 64
        vocabulary.tokenizer: distilbert/distilgpt2
        mapping_layers: 1
        xe: {epochs: 1, lr: 5e-4}
      # These three need more epochs before they use the image.
      lstm, lstm_a, gcn_lstm: {xe.epochs: 12, xe.decay: [[11, 0.3]]}
    stand_ins:
      resolution: {224: 48, 384: 64}
      decoder_dim: {512: 32, 768: 48}
      ensemble: {4: 2}

  flickr8k:
    description: >-
      Real photographs with narrow models and mostly frozen encoders, sized for two CPU cores.
      The results are about Flickr8k, not COCO.
    data: {path: data/flickr8k}
    jobs: 2
    set:
      vit: {frozen: true}
      # An ImageNet ResNet's map captions these photos better than the detector's (docs/results.md).
      detector: {resolution: 224, backbone: resnet50.a1_in1k}
      cnns: {networks: [[resnet50.a1_in1k, 224], [resnet18.a1_in1k, 224]]}
      xe:
        epochs: 5
        lr: 6e-4
        warmup_epochs: 0
        warmup_steps: 200
        inverse_sqrt: false
        decay_every: null
        decay: [[4, 0.4], [5, 0.1]]
        patience_after_decay: true
        clip_norm: 1.0
        select: best
        val_beam: 3
      scst: {epochs: 1, lr: 3e-5, decay: [], clip_norm: 1.0, val_beam: 3}
    baselines:
      decoder_dim: 128
      attention_dim: 128
      graph_dim: 128
      encoder_layers: 2
      decoder_layers: 2
      heads: 4
      dropout: 0.1
      feature_dropout: 0.1
      aoa_dropout: 0.1
      update_dropout: 0.1
      xe.batch_captions: 50
      scst.batch_images: 10
    models:
      cptr: {resolution: 224, decoder_dim: 192, scst: {batch_images: 20}}
      fpdt:
        encoder_layers: 2
        decoder_layers: 2
        decoder_dim: 192
        heads: 4
        t: 0.6
      rfnet: {review_steps: 2}
      sgae:
        dictionary_size: 1000
        sentences: {epochs: 1, lr: 4e-3, batch_captions: 50}
        dictionary: {epochs: 1, lr: 4e-3, batch_captions: 50}
      clipcap: {vocabulary.tokenizer: distilbert/distilgpt2, mapping_layers: 2, xe.lr: 3e-4}
    # docs/results.md gives the reasons for this design, and ablations/learning_rates.yaml has the
    # trials that chose its rates.
    without_studies: [headline, scst]
    more_studies: [end_to_end, scst_recipes, architectures, encoders, best_captioner]
    in_studies:
      seeds: 3
      ensembles: [fpdt, xtransformer]
      set:
        data.train_images: 1500
        vocabulary.prior: true
        stage: xe
        decode.beam: 3
        xe:
          epochs: 12
          patience: 2
          lr: 1.5e-3
          warmup_steps: 100
          decay: [[5, 0.4], [7, 0.1]]
          batch_captions: 50
          val_beam: 1
        scst: {epochs: 2, lr: 1e-4, val_beam: 1}
      models:
        cptr: {decoder_dim: 128, head_dim: 32, xe.lr: 7.5e-4}
        fpdt: {decoder_dim: 128}
        xtransformer: {xe.lr: 7.5e-4}
        clipcap: {vocabulary.prior: false, xe.lr: 3e-4} # GPT-2's head has no bias
        # Our own SCST, for a short schedule. ablations/scst_recipes.yaml sets the papers' beside it.
        cptr, fpdt:
          scst: {baseline: leave_one_out, samples: 8, batch_images: 10, epochs: 5, lr: 3e-4, decay: [[5, 0.3]]}
        lstm, lstm_a, att2in, updown, lbpf, gcn_lstm, rfnet, sgae, aoanet: {xe.lr: 4e-3}
    stand_ins:
      resolution: {224: 112, 384: 224}
      decoder_dim: {512: 96, 768: 128}
      ensemble: {4: 2}

  paper:
    description: The papers' own settings, on COCO's Karpathy split. It needs GPUs.
    data: {path: data/coco/dataset_coco.json}
    more_studies: [fpdt_end_token]
    set:
      # The features of Jiang et al., as DLCT publishes them. null uses the built-in detector.
      imported: {path: data/coco/coco_all_align.hdf5}
