"""`make soak`. Usage: [MINUTES [SEED]]."""

import os
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from .chaos import growth, soak

CALLS_A_MINUTE = 50_000

minutes, seed = (float(sys.argv[1]) if sys.argv[1:] else 20), (int(sys.argv[2]) if sys.argv[2:] else 0)
with tempfile.TemporaryDirectory() as folder:
    counts, warm, end = soak(Path(folder), minutes * 60, seed)
print(*(f"{name}: {count:,}" for name, count in counts.most_common()), sep="\n")
for where in warm:
    print(f"MiB, threads and descriptors of {where}: {warm[where]} once warm, and {end[where]} at the end")
faults = growth(warm, end) + ["there were too few calls"] * (counts["calls"] < minutes * CALLS_A_MINUTE)
sys.exit("\n".join(faults) or None)
