version: 1
title: The two models on all training images
note: They read different features, so this table does not rank their architectures.
split: test
scaled: false
diagnostics: false
rows:
  - {label: CPTR, model: cptr}
  - {label: FPDT, model: fpdt}
