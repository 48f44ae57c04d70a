version: 1
title: "CPTR Table 2: single models"
note: The two papers print different values for the SCST row's ROUGE-L (CPTR 55.7, FPDT 57.7).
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
  - {label: CPTR, group: Full Transformer, model: cptr, baseline: true}
