"""The compile cache, and the model files that key it."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import llvmlite
import numpy as np
import onnx
import pytest
from onnx_models import from_text, normal
from processes import in_children, limit_files, needs_fork, on_linux
from programs import relative_error

import directrix
from directrix.backends.cpu.target import host_instruction_sets
from directrix.backends.cuda.target import CudaTarget
from directrix.runtime import cache, files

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


@on_linux
def test_rows_that_no_call_looks_up_stay_out_of_memory():
    table, w, ids = normal(0, 16000, 512), normal(1, 512, 8), np.arange(16) * 1000
    text = "(int64[16] ids) => (float[16, 8] y) { rows = Gather(table, ids)  y = MatMul(rows, w) }"
    data = from_text(text, table=table, w=w).SerializeToString()
    for compilations in (1, 0):
        model = directrix.load(data)
        assert relative_error(model.run({"ids": ids})["y"], table[ids] @ w) < 1e-6
        assert model.compilations == compilations
    pattern = rf"{re.escape(os.environ['DIRECTRIX_CACHE_DIR'])}.*?^Rss: +(\d+)"
    kilobytes = re.findall(pattern, Path("/proc/self/smaps").read_text(), re.DOTALL | re.MULTILINE)
    assert 0 < 1024 * sum(map(int, kilobytes)) < table.nbytes / 8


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
    model = checked(directrix.load(save(tmp_path / "model.onnx", 0)), 0)
    model.warm_up()
    with pytest.raises(directrix.Error, match="cannot write to the cache"):
        model.compile()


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


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.glob("model-*/*"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_the_cache_is_private(tmp_path, cache_folder):
    previous = os.umask(0)
    try:
        checked(directrix.load(save(tmp_path / "model.onnx", 0)), 0)
    finally:
        os.umask(previous)
    assert {path.stat().st_mode & 0o077 for path in (cache_folder, *cache_folder.rglob("*"))} == {0}


def test_an_entry_is_good_only_under_its_own_key(tmp_path, cache_folder):
    checked(directrix.load(save(tmp_path / "0.onnx", 0)), 0)
    (first,) = cache_folder.glob("model-*")
    checked(directrix.load(save(tmp_path / "1.onnx", 1)), 1)
    (second,) = set(cache_folder.glob("model-*")) - {first}
    shutil.copytree(first, second, dirs_exist_ok=True)
    checked(directrix.load(tmp_path / "1.onnx"), 1)


@pytest.mark.parametrize(
    ("module", "name", "value"), [(llvmlite, "__version__", "9.9"), (cache, "_compiler_digest", lambda: "another")]
)
def test_another_compiler_compiles_again(module, name, value, tmp_path, monkeypatch):
    path = save(tmp_path / "model.onnx", 0)
    checked(directrix.load(path), 0)
    monkeypatch.setattr(module, name, value)
    assert checked(directrix.load(path), 0).compilations == 1


def test_code_for_a_gpu_is_keyed_by_the_version_of_triton(tmp_path, monkeypatch):
    monkeypatch.setattr(CudaTarget, "compile", lambda *_: None)
    path, counts = save(tmp_path / "model.onnx", 0), []
    for version in ("3.6.0", "3.6.0", "3.7.0"):
        monkeypatch.setattr(metadata, "distributions", lambda name, found=version: [SimpleNamespace(version=found)])
        model = directrix.load(path)
        model.compile("cuda:90")
        counts.append(model.compilations)
    assert counts == [1, 0, 1]


def test_the_least_recently_used_are_evicted_and_go_on_working(tmp_path, cache_folder, monkeypatch):
    paths = [save(tmp_path / f"{seed}.onnx", seed) for seed in range(8)]
    checked(directrix.load(paths[0]), 0)
    bound = 4 * bytes_in(cache_folder)
    monkeypatch.setenv("DIRECTRIX_CACHE_GB", str(bound / 1e9))
    checked(directrix.load(paths[1]), 1)
    mapped = checked(directrix.load(paths[1]), 1)
    for seed in range(2, 8):
        assert checked(directrix.load(paths[0]), 0).compilations == 0
        checked(directrix.load(paths[seed]), seed)
        assert bytes_in(cache_folder) <= bound
    assert checked(directrix.load(paths[1]), 1).compilations == 1
    assert checked(mapped, 1).compilations == 0
    checked(mapped, 1, X[:2])


def test_a_bound_of_nothing_turns_the_cache_off(tmp_path, cache_folder, monkeypatch):
    monkeypatch.setenv("DIRECTRIX_CACHE_GB", "0")
    model = checked(directrix.load(save(tmp_path / "model.onnx", 0)), 0)
    assert not cache_folder.exists()
    with pytest.raises(directrix.Error, match="DIRECTRIX_CACHE_GB"):
        model.compile()


@pytest.mark.parametrize("text", ["10GB", "-1", "nan"])
def test_a_bound_that_is_no_size_is_refused(text, tmp_path, monkeypatch):
    monkeypatch.setenv("DIRECTRIX_CACHE_GB", text)
    with pytest.raises(directrix.Error, match="number of gigabytes"):
        directrix.load(save(tmp_path / "model.onnx", 0))


@needs_fork
@pytest.mark.parametrize("most_bytes", [50, 3000, 16000])
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_full_disk_or_a_kill_in_the_middle_of_a_write(is_killed, most_bytes, tmp_path, cache_folder):
    path = save(tmp_path / "model.onnx", 0)

    def child():
        limit_files(most_bytes, is_killed)
        with pytest.raises(directrix.Error, match="cannot write to the cache"):
            checked(directrix.load(path), 0).compile()

    assert in_children(child) == [-signal.SIGXFSZ if is_killed else 0]
    assert len(list(cache_folder.glob("*/.*"))) == is_killed
    checked(directrix.load(path), 0)
    assert checked(directrix.load(path), 0).compilations == 0


@needs_fork
def test_processes_race_to_fill_and_to_evict(tmp_path, monkeypatch):
    paths = [save(tmp_path / f"{seed}.onnx", seed) for seed in range(3)]
    monkeypatch.setenv("DIRECTRIX_CACHE_GB", "0.00006")  # Room for two of them at most.

    def child():
        for seed in np.random.default_rng(os.getpid()).integers(3, size=6):
            checked(checked(directrix.load(paths[seed], threads=1), seed), seed, X[:2])

    assert in_children(child, 4) == [0] * 4


@pytest.mark.skipif(len(host_instruction_sets()) < 2, reason="needs a processor with two instruction sets")
def test_a_better_processor_runs_what_was_compiled_ahead_for_a_lesser_one(tmp_path):
    path, (best, *_, least) = save(tmp_path / "model.onnx", 0), host_instruction_sets()
    checked(directrix.load(path, f"cpu:{least}"), 0)
    assert f"-{best}-" in directrix.load(path).target
    for name in (least, best):
        directrix.load(path).compile(f"cpu:{name}")
        model = checked(directrix.load(path), 0, X[:3])
        assert model.compilations == 0 and f"-{name}-" in model.target


@needs_fork
def test_a_cache_from_an_image_serves_read_only(monkeypatch):
    """The image is built by one user, with the model somewhere else. As root, the test then becomes another."""
    with tempfile.TemporaryDirectory() as folder:
        built, image = Path(folder, "built"), Path(folder, "image")
        monkeypatch.setenv("DIRECTRIX_CACHE_DIR", str(built / "cache"))
        built.mkdir()
        directrix.load(save(built / "model.onnx", 0)).compile(f"cpu:{host_instruction_sets()[-1]}")
        shutil.copytree(built, image, copy_function=shutil.copy)
        shutil.rmtree(built)
        for path in (Path(folder), *Path(folder).rglob("*")):
            path.chmod(0o555)
        monkeypatch.setenv("DIRECTRIX_CACHE_DIR", str(image / "cache"))
        before = set(image.rglob("*"))

        def child():
            if os.getuid() == 0:
                os.setuid(65534)
            model = directrix.load(image / "model.onnx")
            model.warm_up()
            for rows in (1, 5, 100):
                checked(model, 0, normal(rows, rows, 64))
            assert model.compilations == 0

        assert in_children(child) == [0]
        assert set(image.rglob("*")) == before
