"""Starting a model at the words' frequencies.

An LSTM otherwise learns them by saturating its gates, which a short schedule never undoes.
"""

import torch
from torch import nn

from bench.errors import UserError
from bench.training.objectives import TrainingText


def start_at_word_frequencies(model: nn.Module, text: TrainingText) -> None:
    layers = [
        layer
        for name, layer in model.named_modules()
        if name.rpartition(".")[2] == "predict" and isinstance(layer, nn.Linear)
    ]
    size = len(text.vocabulary)
    if not layers or any(layer.bias is None or len(layer.bias) != size for layer in layers):
        raise UserError("vocabulary.prior needs the model's output layer, as a Linear `predict`.")
    captions = (caption for texts in text.references for caption in texts)
    words = [
        word for caption in captions for word in text.vocabulary.encode(caption, text.max_words)
    ]
    counts = torch.tensor(words).bincount(minlength=size) + 1
    for layer in layers:
        layer.bias.data.copy_((counts / counts.sum()).log())
