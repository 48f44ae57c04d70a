version: 1
title: "CPTR Table 2: single models"
note: The two papers print different values for the SCST row's ROUGE-L (CPTR 55.7, FPDT 57.7).
published: {paper: CPTR, table: 2}
split: test
rows:
  - {label: LSTM, group: CNN+RNN}
  - {label: SCST, group: CNN+RNN}
  - {label: LSTM-A, group: CNN+RNN}
  - {label: RFNet, group: CNN+RNN}
  - {label: Up-Down, group: CNN+RNN}
  - {label: GCN-LSTM, group: CNN+RNN}
  - {label: LBPF, group: CNN+RNN}
  - {label: SGAE, group: CNN+RNN}
  - {label: ORT, group: CNN+Transformer}
  - {label: ETA, group: CNN+Transformer}
  - {label: CPTR, group: Full Transformer, model: cptr, baseline: true}
