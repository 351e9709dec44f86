"""Write the Python stubs for these protos, or with --check fail if the committed ones are stale."""

import shutil
import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

PROTOS = Path(__file__).resolve().parent
PACKAGE_ROOTS = {"offrun": PROTOS.parent / "client", "offrun_server": PROTOS.parent / "server"}


def generate(out: Path) -> None:
    for proto in sorted(PROTOS.rglob("*.proto")):
        kinds = ["python", "pyi"] + ["grpc_python"] * (proto.name == "execution.proto")
        if protoc.main(["protoc", f"-I{PROTOS}", *(f"--{kind}_out={out}" for kind in kinds), str(proto)]):
            sys.exit(f"protoc failed on {proto}")
    # tritonclient and kserve define `inference.*` too, and two definitions in the default pool cannot share a process.
    stub = out / "offrun_server/models/inference_pb2.py"
    stub.write_text(stub.read_text().replace("_descriptor_pool.Default()", "_descriptor_pool.DescriptorPool()"))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder))
        for stub in Path(folder).rglob("*.py*"):
            relative = stub.relative_to(folder)
            committed = PACKAGE_ROOTS[relative.parts[0]] / relative
            if "--check" not in sys.argv:
                shutil.copy(stub, committed)
            elif not committed.exists() or committed.read_bytes() != stub.read_bytes():
                sys.exit(f"{committed} is stale: run `make protos`")


if __name__ == "__main__":
    main()
