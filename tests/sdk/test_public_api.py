import inspect
import shutil
import subprocess
import sys

import offrun


def test_the_public_names_are_these_and_each_has_a_docstring():
    errors = {kind.__name__ for kind in offrun.Error.__subclasses__()}
    assert errors == {
        *("BufferLost", "CompileError", "DeadlineExceeded", "InvalidArgument", "NotFound", "PermissionDenied"),
        *("ResourceExhausted", "Unavailable", "Unsupported", "WorkerCrashed"),
    }
    assert set(offrun.__all__) - errors == {
        *("Buffer", "Client", "CompileOptions", "Error", "Executable", "ExecuteContext", "Execution"),
        *("LoadedExecutable", "Outputs", "RuntimeInfo", "ServerInfo", "Tensor", "TensorSpec", "TvmGraph"),
        *("Model", "ModelInfo", "__version__", "aio", "connect", "local"),
    }
    assert [name for name in offrun.__all__ if not inspect.getdoc(getattr(offrun, name))] == []


def test_both_clients_open_with_the_same_arguments():
    for name in ("connect", "local"):
        blocking, asynchronous = (inspect.signature(getattr(api, name)) for api in (offrun, offrun.aio))
        assert blocking.parameters == asynchronous.parameters


def test_signatures_can_be_read_although_they_name_classes_that_are_imported_late():
    assert "static_argnums" in inspect.signature(offrun.Client.jit).parameters
    assert "callables" in inspect.signature(offrun.CompileOptions).parameters


def test_a_type_checker_sees_each_clients_own_types(request, tmp_path):
    usage = shutil.copy(request.path.with_name("typed_usage.py"), tmp_path)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", usage]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
