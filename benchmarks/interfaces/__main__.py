"""Usage: [calls] [features] [crowds]."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

from .. import servers


def main() -> None:
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "JAX_ENABLE_X64": "1"}
    with tempfile.TemporaryDirectory() as name:
        os.environ["OFFRUN_CACHE_DIR"] = name
        with servers.offrun_server(Path(name), "--allow-native-code") as addresses:
            for part in sys.argv[1:] or ("calls", "features", "crowds"):
                importlib.import_module(f".{part}", __package__).measure(Path(name), addresses)


if __name__ == "__main__":
    main()
