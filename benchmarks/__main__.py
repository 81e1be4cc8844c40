"""Every benchmark, as one table. Each runs in a process of its own, so that none warms or loads another."""

import os
import subprocess
import sys
from pathlib import Path

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

if __name__ == "__main__":
    for number, path in enumerate(sorted(Path(__file__).parent.glob("[a-z]*.py"))):
        command = [sys.executable, "-m", f"benchmarks.{path.stem}"]
        table = subprocess.run(command, env=os.environ | ONE_THREAD, stdout=subprocess.PIPE, text=True, check=True)
        rows = [line for line in table.stdout.splitlines() if line.startswith("|")]
        print(*rows[2 if number else 0 :], sep="\n", flush=True)
