"""The Ray Data example, on an instance of its own."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from PIL import Image

import directrix

EXAMPLES = Path(__file__).parents[1] / "examples"
ON_A_LOCAL_INSTANCE = """
import runpy, sys, ray
ray.init("local", num_cpus=3, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs ray[data]")
def test_batch_inference(tmp_path):
    from pyarrow import parquet

    (folder := tmp_path / "pictures").mkdir()
    seven, model, expected = Image.open(EXAMPLES / "seven.png"), directrix.load(EXAMPLES / "digits.onnx"), {}
    for number in range(70):
        picture = seven.convert("RGB").rotate(5 * number, fillcolor="white").resize((32 + number % 3, 32))
        picture.save(path := folder / f"{number}.png")
        expected[str(path)] = model.run({"picture": picture})
    # Ray stays on this machine: it binds to loopback and reports nothing. Without a cluster's configuration in the home
    # folder, it would still ask the clouds' metadata services where it is.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    settings = {"HOME": str(tmp_path), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    arguments = EXAMPLES / "batch_with_ray.py", folder, tmp_path / "results", "--workers", "2"
    with tempfile.TemporaryDirectory() as short:  # The path of a socket has about 100 characters at most.
        environment = os.environ | settings | {"RAY_TMPDIR": short}
        subprocess.run(
            [sys.executable, "-c", ON_A_LOCAL_INSTANCE, *arguments], env=environment, check=True, timeout=300
        )
    rows = parquet.read_table(tmp_path / "results").to_pylist()
    assert sorted(row["file"] for row in rows) == sorted(expected)
    assert len({row["digit"] for row in rows}) > 1
    for row in rows:
        assert row["digit"] == expected[row["file"]]["digit"]
        assert row["score"] == pytest.approx(expected[row["file"]]["probabilities"].max(), abs=1e-5)
