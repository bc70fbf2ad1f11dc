"""The compile cache, and the model files that key it."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_models import from_text, normal
from programs import relative_error

import directrix
from directrix.runtime import files

X = normal(9, 5, 64)


def save(path, seed, **options):
    onnx.save(
        from_text("(float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=normal(seed, 64, 64)), path, **options
    )
    return path


def checked(model, seed, x=X):
    assert relative_error(model.run({"x": x})["y"], x @ normal(seed, 64, 64)) < 1e-6
    return model


def test_a_warm_start_neither_parses_nor_compiles(tmp_path):
    path = save(tmp_path / "model.onnx", 0)
    assert checked(directrix.load(path), 0).compilations == 1
    script = f"""import sys, numpy, directrix
model = directrix.load({str(path)!r})
total = model.run({{"x": numpy.ones((5, 64), "f")}})["y"].sum()
print(total, model.compilations, [name for name in ("onnx", "ml_dtypes", "directrix.passes") if name in sys.modules])"""
    total, *rest = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert float(total) == pytest.approx(5 * normal(0, 64, 64).sum(), rel=1e-4)
    assert rest == ["0", "[]"]


def test_compiling_ahead_covers_every_size(tmp_path, device_name):
    path = save(tmp_path / "model.onnx", 0)
    directrix.load(path, device_name).compile()
    model = directrix.load(path, device_name)
    for rows in (1, 5, 100):
        checked(model, 0, normal(rows, rows, 64))
    assert model.compilations == 0


def test_variants_share_their_weights(tmp_path, cache_folder):
    model = checked(directrix.load(save(tmp_path / "model.onnx", 0)), 0)
    assert checked(model, 0, X[:2]).compilations == 2
    assert len(list(cache_folder.rglob("blob-*"))) == 1


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data[:-9] + b"?" + data[-8:]]
)
@pytest.mark.parametrize("pattern", ["signature", "blob-*", "whole-cpu-*"])
def test_damaged_entries_are_made_again(pattern, damage, tmp_path, cache_folder):
    path = save(tmp_path / "model.onnx", 0)
    checked(directrix.load(path), 0)
    (entry,) = cache_folder.rglob(pattern)
    entry.write_bytes(damage(entry.read_bytes()))
    checked(directrix.load(path), 0)
    assert checked(directrix.load(path), 0).compilations == 0


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, cache_folder):
    cache_folder.write_text("not a folder")
    assert checked(directrix.load(save(tmp_path / "model.onnx", 0)), 0).compilations == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_entries_that_others_could_have_written_are_not_run(tmp_path, cache_folder):
    path = save(tmp_path / "model.onnx", 0)
    checked(directrix.load(path), 0)
    for folder in cache_folder.iterdir():
        assert folder.stat().st_mode & 0o077 == 0
        folder.chmod(0o777)
    assert checked(directrix.load(path), 0).compilations == 1


@pytest.mark.parametrize("is_external", [False, True])
def test_a_model_replaced_under_the_same_name(is_external, tmp_path):
    for seed in (0, 1):
        (tmp_path / "weights").unlink(missing_ok=True)
        path = save(tmp_path / "model.onnx", seed, save_as_external_data=is_external, location="weights")
        checked(directrix.load(path), seed)


def test_a_large_file_may_vanish_but_not_change_under_a_model(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_KEPT_IN_MEMORY", 0)
    deleted, overwritten = (checked(directrix.load(save(tmp_path / f"{seed}.onnx", seed)), seed) for seed in (0, 1))
    (tmp_path / "0.onnx").unlink()
    save(tmp_path / "1.onnx", 2)
    checked(deleted, 0, X[:2])
    checked(overwritten, 1)
    with pytest.raises(directrix.Error, match="overwritten"):
        overwritten.run({"x": np.zeros((2, 64), np.float32)})
