"""Compose runs this before the servers. It makes the secrets that are missing, and at first adds the example model."""

import os
import secrets
import shutil
from pathlib import Path

OFFRUN, GRAFANA = 10001, 472  # Their images' users.
TOKENS, MODELS = Path("/secrets/server/tokens"), Path("/var/lib/offrun/models")


def write(path: Path, text: str, owner: int) -> None:
    """In one step, so that a start which is cut short leaves no half of it."""
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    os.chown(draft, owner, owner)
    draft.replace(path)


os.umask(0o077)
if not TOKENS.exists():
    for example in Path("/examples").iterdir():
        if not (copy := MODELS / example.name).exists():
            shutil.copytree(example, copy)
            for path in [copy, *copy.rglob("*")]:
                os.chown(path, OFFRUN, OFFRUN)
    publisher, caller = secrets.token_hex(24), secrets.token_hex(24)
    write(Path("/secrets/caller/token"), f"{caller}\n", OFFRUN)
    write(TOKENS, f"{publisher}\n{caller} call\n", OFFRUN)
if not (password := Path("/secrets/grafana/password")).exists():
    write(password, secrets.token_hex(24), GRAFANA)
