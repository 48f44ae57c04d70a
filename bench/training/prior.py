"""Starting a model at the words' frequencies.

An LSTM otherwise learns them by saturating its gates, which a short schedule never undoes.
"""

import torch
from torch import nn

from bench.errors import UserError
from bench.training.objectives import TrainingText


def start_at_word_frequencies(model: nn.Module, text: TrainingText) -> None:
    """Set the bias of each output layer to the log-frequencies of the training words."""
    layers = []
    for path, module in model.named_modules():
        name = path.rpartition(".")[2]
        if name == "predict" and isinstance(module, nn.Linear):
            layers.append(module)

    size = len(text.vocabulary)
    if not layers or any(layer.out_features != size for layer in layers):
        raise UserError("vocabulary.prior needs the model's output layer, as a Linear `predict`.")
    if any(layer.bias is None for layer in layers):
        raise UserError("vocabulary.prior needs a bias in the model's output layer, `predict`.")

    words = []
    for references in text.references:
        for caption in references:
            words.extend(text.vocabulary.encode(caption, text.max_words))

    # One is added so that a word that never occurs has a finite logarithm.
    counts = torch.tensor(words).bincount(minlength=size) + 1
    log_frequencies = (counts / counts.sum()).log()
    for layer in layers:
        layer.bias.data.copy_(log_frequencies)
