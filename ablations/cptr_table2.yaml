version: 1
title: "CPTR Table 2: single models"
published: {paper: CPTR, table: 2}
split: test
rows:
  - {label: LSTM, group: CNN+RNN, model: lstm}
  - {label: SCST, group: CNN+RNN, model: att2in}
  - {label: LSTM-A, group: CNN+RNN, model: lstm_a}
  - {label: RFNet, group: CNN+RNN, model: rfnet}
  - {label: Up-Down, group: CNN+RNN, model: updown}
  - {label: GCN-LSTM, group: CNN+RNN, model: gcn_lstm}
  - {label: LBPF, group: CNN+RNN, model: lbpf}
  - {label: SGAE, group: CNN+RNN, model: sgae}
  - {label: ORT, group: CNN+Transformer, model: ort}
  - {label: ETA, group: CNN+Transformer, model: eta}
  - {label: CPTR, group: Full Transformer, model: cptr, baseline: true, main: true}
figures: true
claims:
  - paper: CPTR
    id: beats
    text: Beats the CNN+RNN and CNN+Transformer models
    published: +1.1 over ORT
    row: CPTR
finding:
  text: >-
    With its ViT, CPTR is ahead of every baseline of its paper, which read a CNN's features. Its
    narrowest margin is {beats} CIDEr, over {beats.rival}.
  holds_if: {beats: ahead}
