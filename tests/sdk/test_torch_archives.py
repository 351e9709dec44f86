"""A PyTorch archive holds pickles, so neither side opens one."""

import io
import pickle
import zipfile
from pathlib import Path

import pytest

import offrun


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("member", ["model/archive_format", "model/data.pkl"])
def test_an_archive_is_refused_by_the_client_and_by_the_server(blocking, monkeypatch, tmp_path, member):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(member, pickle.dumps(Touch(tmp_path / "opened")))
    (tmp_path / "model.pt2").write_bytes(data.getvalue())
    for program in (tmp_path / "model.pt2", data.getvalue()):
        with pytest.raises(offrun.InvalidArgument, match=r"PyTorch archive.*torch\.export\.load"):
            blocking.compile(program)

    monkeypatch.setattr("offrun._programs.reading.is_torch_archive", lambda data: False)  # Or it never gets there.
    with pytest.raises(offrun.CompileError, match="no format that this server knows"):
        blocking.compile(data.getvalue())
    assert not (tmp_path / "opened").exists()
