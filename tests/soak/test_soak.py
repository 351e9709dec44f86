import platform

import pytest

from .chaos import growth, soak


@pytest.mark.stress
@pytest.mark.skipif(platform.system() != "Linux", reason="TVM libraries are ELF files")
def test_a_short_soak_gives_only_right_answers_and_leaks_nothing(tmp_path):
    counts, warm, end = soak(tmp_path, 1, pause=0.5, warm_seconds=0, calm_seconds=1)
    assert counts["calls"] > 1000
    assert all(counts[harm] for harm in ("kill worker", "kill client", "cut connections", "reload model", "cancelled"))
    assert growth(warm, end) == []
