version: 1
title: "CPTR Table 1: online style"
note: The two papers print different values for the SCST row's CIDEr c40 (CPTR 116.0, FPDT 116.7).
published: {paper: CPTR, table: 1}
split: test
references: [5, 40]
rows:
  - {label: SCST, group: CNN+RNN}
  - {label: LSTM-A, group: CNN+RNN}
  - {label: Up-Down, group: CNN+RNN}
  - {label: RFNet, group: CNN+RNN}
  - {label: GCN-LSTM, group: CNN+RNN}
  - {label: SGAE, group: CNN+RNN}
  - {label: ETA, group: CNN+Transformer}
  - {label: CPTR, group: Full Transformer, model: cptr, baseline: true}
