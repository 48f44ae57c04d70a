"""The original value of every optional setting that is stored or goes into a key.

A setting's original is the value that results had before the setting existed. Keys leave it out,
so a new setting moves no key, and a stored record that lacks the setting is read with it. Users'
stores rest on these values, so none may ever change. A default may: it is only what a new run gets.

The values are as JSON has them, under the class that declares the field. `{}` is a section in which
every setting has its original value.
"""

from typing import Any

ORIGINALS: dict[str, dict[str, Any]] = {
    "PassSettings": {
        "precision": "auto",
        "micro_batch": None,
        "compile": False,
        "activation_checkpointing": False,
        "loader_workers": None,
    },
    "RunSettings": {
        "seed": 0,
        "vocabulary": {},
        "vit": None,
        "detector": None,
        "imported": {},
        "cnns": None,
        "attributes": None,
        "graphs": None,
        "model": {},
        "score": {},
        "authors": None,
    },
    "DataSettings": {
        "images": None,
        "skip_bad_images": False,
        "without_images": False,
        "train_images": None,
        "demo_images": [400, 100, 100],
        "image_column": None,
        "caption_column": None,
        "split_column": None,
        "caption_separator": None,
        "default_split": None,
        "as_is": False,
    },
    "VocabularySettings": {"min_count": 5, "max_words": 20, "prior": False},
    "VitSettings": {"frozen": False, "dropout": 0.0},
    "DetectorSettings": {
        "weights": "facebook/detr-resnet-50",
        "backbone": None,
        "resolution": 384,
        "min_score": 0.2,
        "min_regions": 10,
        "max_regions": 50,
    },
    "ImportedSettings": {
        "path": None,
        "grid": None,
        "regions": None,
        "boxes": None,
        "max_regions": 50,
        "unreadable": [],
    },
    "AttributeSettings": {
        "instances": "grid",
        "words": 1000,
        "folds": 4,
        "epochs": 3,
        "lr": 1e-3,
        "batch_images": 32,
    },
    "GraphSettings": {"images": None, "predicates": 20, "captions": None},
    "DecodeSettings": {"batch_images": 50},
    "ScoreSettings": {"max_refs": None},
    "AuthorsSettings": {"notes": []},
    "Phase": {
        "optimizer": "adam",
        "betas": [0.9, 0.999],
        "epsilon": 1e-8,
        "warmup_epochs": 0,
        "warmup_steps": 0,
        "inverse_sqrt": False,
        "decay": [],
        "decay_every": None,
        "clip_norm": None,
        "clip_value": None,
        "patience": None,
        "patience_after_decay": False,
        "select": "best",
        "val_beam": 1,
        "pretraining": False,
    },
    "XePhase": {"captions_per_image": 5, "label_smoothing": 0.0},
    "ScstPhase": {"dropout": False, "mean_over": "captions"},
    "CaptionerSettings": {"prompt": None, "beam": 1, "max_tokens": 40, "processor": {}},
    "SearchSettings": {"space": {}, "startup_trials": 10, "prune": True, "seed": 0},
    # The built-in models.
    "AoaNetSettings": {"word_dim": None},
    "CptrSettings": {"reads": "patches"},
    "GcnLstmSettings": {"projections": True},
    "LstmASettings": {"rectified_words": False},
    "M2Settings": {
        "plain_embeddings": False,
        "position_rows": 0,
        "output_bias": True,
        "xavier": False,
        "padded_regions": 0,
    },
    "OrtSettings": {"box_offset": 0.0, "extra_skip": False},
    "ShowTellSettings": {"word_dim": None},
    "StyledSizes": {
        "pre_norm": False,
        "attention_dropout": 0.0,
        "feature_dropout": None,
        "xavier": False,
    },
    "UpDownSettings": {"word_dim": None},
}
