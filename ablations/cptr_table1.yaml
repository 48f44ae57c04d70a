version: 1
title: "CPTR Table 1: online style"
note: The two papers print different values for the SCST row's CIDEr c40 (CPTR 116.0, FPDT 116.7).
published: {paper: CPTR, table: 1}
split: test
references: [5, 40]
rows:
  - {label: SCST, group: CNN+RNN, model: att2in}
  - {label: LSTM-A, group: CNN+RNN, model: lstm_a}
  - {label: Up-Down, group: CNN+RNN, model: updown}
  - {label: RFNet, group: CNN+RNN, model: rfnet}
  - {label: GCN-LSTM, group: CNN+RNN, model: gcn_lstm}
  - {label: SGAE, group: CNN+RNN, model: sgae}
  - {label: ETA, group: CNN+Transformer, model: eta}
  - {label: CPTR, group: Full Transformer, model: cptr, baseline: true}
