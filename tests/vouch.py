"""Record today's code as that which the stored keys mean, if the golden tests pass on it.

python -m tests.vouch
"""

import json
import subprocess
import sys
from pathlib import Path

from bench.store.revisions import VOUCHED, describe_files


def record():
    lines = [f"{json.dumps(name)}: {json.dumps(both)}" for name, both in describe_files().items()]
    VOUCHED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    golden = Path(__file__).with_name("test_golden.py")
    status = subprocess.run([sys.executable, "-m", "pytest", "-q", golden]).returncode
    if status == 0:
        record()
    sys.exit(status)
