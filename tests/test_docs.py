import json
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .runtimes.tvm import builders
from .support.models import onnx_model, store
from .support.servers import Server

ROOT = Path(__file__).parent.parent
PLAIN_PAGES = ["README.md", "docs/sdk.md", "docs/programs.md", "docs/models.md"]


def samples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run(*parts, folder=None):
    finished = subprocess.run([sys.executable, "-c", "\n".join(parts)], capture_output=True, text=True, cwd=folder)
    assert finished.returncode == 0, finished.stderr


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("docs")) as started:
        yield started


@pytest.mark.parametrize("page", PLAIN_PAGES)
def test_the_python_samples_run(page, own_server):
    assert samples(page)
    run("\n".join(samples(page)).replace("127.0.0.1:8001", own_server.address))


def test_the_onnx_samples_run(tmp_path, own_server):
    signature = "(int64[b, t] input_ids, int64[b, t] attention_mask) => (int64[b, t] y)"
    store(tmp_path, model_onnx=onnx_model(signature, "y = Mul(input_ids, attention_mask)"))
    first, second, _ = samples("docs/onnx.md")
    between = f"client, path = offrun.connect({own_server.address!r}), Path('model.onnx')"
    run("ids = mask = [[2, 3]]", first, "assert outputs['y'].tolist() == [[4, 9]]", between, second, folder=tmp_path)


@pytest.mark.slow
def test_the_pytorch_sample_runs():
    before = """
import offrun, torch
class Model(torch.nn.Module):
    def forward(self, input_ids, attention_mask):
        return {"logits": (input_ids * attention_mask).float().mean(1)}
client, model, ids, mask = offrun.local(), Model(), torch.full((2, 3), 4), torch.ones(2, 3, dtype=torch.long)"""
    run(before, samples("docs/onnx.md")[2], "assert logits.tolist() == [4, 4]")


@pytest.mark.skipif(platform.system() != "Linux", reason="TVM libraries are ELF files")
def test_the_tvm_sample_runs(tmp_path):
    graph, weights = builders.sum_graph(), {"w": builders.floats(1, 1, 1, 1)}
    graph = json.loads(json.dumps(graph).replace('"x"', '"data"'))
    modules = builders.modules_in_c(builders.factory_module(graph, weights), builders.sized("_lib"))
    builders.compile_c(tmp_path / "model.so", builders.KERNELS + modules)
    builders.compile_c(tmp_path / "lib.so", builders.KERNELS)
    store(tmp_path, graph_json=json.dumps(graph), model_params=builders.params_bytes(weights))
    run("x = [1, 2, 3, 4]", *samples("docs/tvm.md"), "assert y.tolist() == [3, 4, 5, 6]", folder=tmp_path)


def test_no_page_has_samples_that_no_test_runs():
    # The last two are run in tests/runtimes/.
    run_somewhere = [*PLAIN_PAGES, "docs/onnx.md", "docs/tvm.md", "docs/adding-a-runtime.md", "docs/mpsgraph.md"]
    pages = [str(page.relative_to(ROOT)) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]]
    assert sorted(filter(samples, pages)) == sorted(run_somewhere)


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name} links to {file}#{anchor}"
