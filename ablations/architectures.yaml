# Every row reads one frozen feature map, in the profile's budget. Each model reads the regions that
# are pooled from that map if it can, and the map's grid if that is what its paper reads.
version: 1
title: The architectures on the same features
note: >-
  Every row reads the last feature map of one frozen ResNet-50, as a grid or as regions that are
  pooled from it. LSTM-A and ETA add attributes that are predicted from that map.
split: test
diagnostics: false
# `bench ablate architectures --decide --budget 1h` chose the rows' seeds.
rows:
  - group: Regions
    label: CPTR on regions
    model: cptr
    set: {reads: regions}
    baseline: true
    main: true
    seeds: {flickr8k: 9}
  - group: Regions
    label: FPDT on regions
    model: fpdt
    set: {features: regions}
    main: true
    seeds: {flickr8k: 10}
  - {group: Regions, label: LSTM on regions, model: lstm, set: {features: regions}}
  - {group: Regions, label: LSTM-A on regions, model: lstm_a, set: {features: regions}}
  - {group: Regions, label: Att2in on regions, model: att2in, set: {features: regions}}
  - {group: Regions, label: Up-Down, model: updown}
  - {group: Regions, label: GCN-LSTM, model: gcn_lstm}
  - {group: Regions, label: LBPF, model: lbpf}
  - {group: Regions, label: SGAE, model: sgae}
  - {group: Regions, label: AoANet, model: aoanet}
  - {group: Regions, label: ORT, model: ort}
  - {group: Regions, label: ETA, model: eta, seeds: {flickr8k: 10}}
  - {group: Regions, label: M2 Transformer, model: m2}
  - {group: Regions, label: X-Transformer, model: xtransformer}
  - {group: Grid, id: grid, label: CPTR on the grid, model: cptr, set: {reads: grid}, main: true}
  - {group: Grid, label: FPDT on the grid, model: fpdt, set: {features: grid}, main: true, against: grid}
  - {group: Grid, label: LSTM, model: lstm, against: grid}
  - {group: Grid, label: LSTM-A, model: lstm_a, against: grid}
  - {group: Grid, label: Att2in, model: att2in, against: grid}
  - group: Grid
    label: RFNet with one CNN
    model: rfnet
    set: {cnns.networks: [[resnet50.a1_in1k, 224]]}
    against: grid
  - {group: Grid and regions, label: FPDT, model: fpdt, main: true, against: grid}
claims:
  - id: cptr
    text: On the same regions, CPTR beats the twelve baselines that can read them
    row: CPTR on regions
    against: &baselines_on_regions
      - LSTM on regions
      - LSTM-A on regions
      - Att2in on regions
      - Up-Down
      - GCN-LSTM
      - LBPF
      - SGAE
      - AoANet
      - ORT
      - ETA
      - M2 Transformer
      - X-Transformer
  - id: fpdt
    text: On the same regions, FPDT beats the twelve baselines that can read them
    row: FPDT on regions
    against: *baselines_on_regions
  - text: On the same grid, CPTR beats FPDT
    row: CPTR on the grid
    against: [FPDT on the grid]
finding:
  text: >-
    Without its ViT, CPTR shows no lead. On the baselines' own regions it is {cptr} CIDEr against
    the best of twelve, {cptr.rival}. FPDT shows none either, at {fpdt} against {fpdt.rival}.
    All rows read one ResNet, to which ETA and LSTM-A add attributes.
  holds_if: {cptr: toss-up, fpdt: toss-up}
  main: true
