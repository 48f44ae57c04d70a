"""Time and peak memory of reading a large dataset and importing large feature files (Linux).

python benchmarks/input_scale.py
"""

import base64
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

COCO_IMAGES = 123_287
IMPORT = """
import sys
from pathlib import Path
from bench.config.settings import DataSettings
from bench.data.prepare import prepare
from bench.features.importing import Imported
from bench.store.store import Store
store = Store(Path(sys.argv[2]).with_suffix(".store"))
dataset = prepare(DataSettings(path=sys.argv[1], without_images=True), store)
rows = range(len(dataset.manifest.images))
Imported("regions", Path(sys.argv[2]), 50, store).ensure(dataset, rows)
"""


def write_karpathy(path: Path, images: int) -> None:
    rng, words = random.Random(0), [f"w{number}" for number in range(9000)]
    texts = [rng.choices(words, k=10) for _ in range(1000)]
    sentences = [
        json.dumps({"tokens": t, "raw": " ".join(t), "imgid": 0, "sentid": 0}) for t in texts
    ]
    with path.open("w") as file:
        file.write('{"images": [')
        for n in range(images):
            split = ("val", "test", "train")[min(n % 25, 2)]
            file.write(
                f'{"," * bool(n)}{{"filename": "COCO_train2014_{n:012}.jpg", "cocoid": {n}, '
                f'"filepath": "train2014", "split": "{split}", '
                f'"sentences": [{",".join(rng.choices(sentences, k=5))}]}}'
            )
        file.write("]}")


def write_features(path: Path, images: int) -> None:
    features = np.random.default_rng(0).random((36, 2048), np.float32)
    if path.suffix == ".hdf5":
        with h5py.File(path, "w") as file:
            for n in range(images):
                file[f"{n}_features"] = features
        return
    cells = "\t".join(base64.b64encode(a.tobytes()).decode() for a in (features[:, :4], features))
    with path.open("w") as text:
        text.writelines(f"{n}\t640\t480\t36\t{cells}\n" for n in range(images))


def measure(label: str, file: Path, *arguments: object) -> None:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{label} failed.")
    seconds, megabytes = time.perf_counter() - start, file.stat().st_size / 1e6
    print(
        f"{label}: file {megabytes:,.0f} MB, {seconds:.1f} s, peak {usage.ru_maxrss / 1e3:,.0f} MB"
    )
    file.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        captions = Path(folder, "dataset.json")
        for count in (COCO_IMAGES, 10 * COCO_IMAGES):
            write_karpathy(captions, count)
            measure(f"bench data, {count:,} images", captions, "-m", "bench", "data", captions)
        for count in (500, 5000):
            write_karpathy(captions, count)
            for path in (Path(folder, f"a{count}.hdf5"), Path(folder, f"b{count}.tsv")):
                write_features(path, count)
                measure(
                    f"import {path.suffix}, {count:,} images", path, "-c", IMPORT, captions, path
                )
