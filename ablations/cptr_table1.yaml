version: 1
title: "CPTR Table 1: online style"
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
  - {label: CPTR, group: Full Transformer, model: cptr, baseline: true, main: true}
claims:
  - &online
    paper: CPTR
    text: Leads online, with 5 references
    published: +0.1 over GCN-LSTM
    row: CPTR
    references: c5
  - {<<: *online, text: "Leads online, with 40 references", published: +0.8 over GCN-LSTM, references: c40}
