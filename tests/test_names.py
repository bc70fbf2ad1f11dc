"""Names from a model stay text: on the terminal, in generated code, in reports and in files."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from onnx_models import from_text

import directrix

NAMES = ["\x1b[2J\x1b]0;title\a", "a\nb\r", "\"; ret void '''", "../../outside", "/root", "[bold]{0}%s\\", "\u202eé\0z"]
NAMES.append("".join(NAMES))


def _named(name):
    proto = from_text("(float[n] x, int64[1] at) => (float[1] y) { a = Log(x)  y = Gather(a, at) }")
    graph, (first, second) = proto.graph, proto.graph.node
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = first.name = second.name = graph.name = name
    graph.output[0].name = second.output[0] = proto.doc_string = proto.producer_name = name
    first.output[0] = second.input[0] = name + "a"
    proto.metadata_props.add(key=name, value=name)
    return proto


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_names_stay_text(name, tmp_path, monkeypatch, command):
    (folder := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("DIRECTRIX_DEBUG", "1")
    Path("m.onnx").write_bytes(_named(name).SerializeToString())
    Path("good.json").write_text('{"x": [1, -1], "at": [0]}')
    Path("bad.json").write_text('{"x": [1, -1], "at": [2]}')
    commands = {
        "info m.onnx": 0,
        "run m.onnx -i good.json -o out.npz": 0,
        "run m.onnx -i good.json -o out.json": 0,
        "run m.onnx -i bad.json": 1,
        "fetch m.onnx -i good.json": 0,
        "check m.onnx -i good.json": 1,
    }
    if name == NAMES[-1]:  # It is slow, as it measures the machine.
        commands["profile m.onnx -i good.json --seconds 0 --trace trace.json"] = 0
    for line, status in commands.items():
        printed = "".join(command(*line.split(), status=status))
        assert printed.replace("\n", "").isprintable() and "a\nb" not in printed
        for code in re.findall(r"==== llvm\n(.*?)\nattributes", printed, re.DOTALL):
            assert name not in code and "Gather" not in code
    assert json.loads(Path("out.json").read_text("utf-8")) == {name: [0]}
    assert all(json.loads(path.read_bytes()) for path in folder.glob("*.json"))
    (entry,) = zipfile.ZipFile("out.npz").namelist()
    assert entry.endswith(".npy") and ".." not in entry.split("/")
    assert {path.parent for path in (tmp_path / "a").rglob("*") if path.is_file()} == {folder}


def test_names_that_are_not_utf_8():
    data = _named("caf?").SerializeToString().replace(b"caf?", b"caf\xe9")
    model = directrix.load(data)
    assert model.run({"x": [1], "at": [0]}).keys() == {r"caf\xe9"} == {model.description}


def test_no_name_reaches_gpu_source(monkeypatch, capsys):
    pytest.importorskip("triton")
    monkeypatch.setenv("DIRECTRIX_DEBUG", "1")
    directrix.load(_named("unmistakable")).compile("cuda:90")
    program, source = capsys.readouterr().err.split("==== triton", 1)
    assert "unmistakable" in program and "unmistakable" not in source


def test_a_terminal_that_has_only_ascii(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(_named("café").SerializeToString())
    command = [sys.executable, "-m", "directrix", "info", path]
    assert rb"caf\xe9" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
