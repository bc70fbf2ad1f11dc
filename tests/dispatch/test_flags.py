"""The flags, and the lines about timing."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from dispatching import addition

from directrix.cli.dispatch import FLAGS, IGNORED_FLAGS
from directrix.dispatch.timing import Timings


def outline(text):
    return re.sub(r"\d+\.\d{4}", "#", text).splitlines()[1:]


def test_iterations_and_repeats_all_take_effect(dispatch):
    assert outline(dispatch(addition(), "-i3", "--dispatch_repeat", 2).out) == [
        "Compile Op",
        "Dispatch 'add': 3 iterations, # ms median (CPU)",
        "Resource 'A': 61, 122, 183",
    ]
    assert outline(dispatch(addition(), "-i", 0).out) == ["Compile Op", "Resource 'A': 1, 2, 3"]


def test_verbose_timings(dispatch):
    assert outline(dispatch(addition(), "-i", 3, "-w", 2, "-v", 2).out)[1:-1] == [
        "Initialize 'add': # ms",
        "Dispatch 'add': 3 iterations",
        "CPU Timings (Cold) : 2 samples, # ms average, # ms min, # ms median, # ms max",
        "CPU Timings (Hot)  : 1 samples, # ms average, # ms min, # ms median, # ms max",
        "The timings of each iteration: ",
        *(f"iteration {at}: # ms (CPU)" for at in range(3)),
    ]


def test_statistics():
    hot = {"count": 4, "average_ms": 4, "min_ms": 1, "median_ms": 3, "max_ms": 10}
    assert Timings("x", [50, 10, 1, 3, 2], 1).as_json()["hot"] == hot
    assert list(Timings("x", [7], 5).lines(0)) == ["Dispatch 'x': 1 iterations, 7.0000 ms median (CPU)"]


def test_a_time_limit_with_an_interval(dispatch, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.append(clock.pop() + seconds))
    assert "'add': 4 iterations" in dispatch(addition(), "-i", 2, "-t", 100, "-I", 30).out


def test_timings_as_json(dispatch):
    printed = dispatch(addition(), "-i", 5, "--timings_json", "new/timings.json").out
    report = json.loads(Path("new/timings.json").read_text())
    (timings,) = report["dispatches"]
    assert (timings["dispatchable"], len(timings["samples_ms"]), timings["cold"]["count"]) == ("add", 5, 1)
    assert f"{timings['hot']['median_ms']:.4f} ms median" in printed
    assert printed.startswith(f"Running on '{report['adapter']}'\n") and report["initialize_ms"]["add"] > 0


def test_printing_commands(dispatch):
    lines = '[StartCmd][   1]\t: {"type":"print","resource":"A"}\nResource \'A\': 11, 22, 33\n[EndCmd][   1]\t: hr=0x0 '
    assert lines in dispatch(addition(), "--print_commands=true").out
    assert "Cmd" not in dispatch(addition(), "--print_commands=false").out


def test_adapters(dispatch):
    for text in ("cpu", "(CPU)", "Basic Render"):
        assert dispatch(addition(), "-a", text).out.splitlines()[0].endswith("(cpu)'")
    assert "no adapter's description contains 'Voodoo'" in dispatch(addition(), "-a", "Voodoo", status=1).err
    assert "(cpu)\n-Hardware: false\n" in dispatch("-s").out
    assert re.search(r"numpy +: \d", dispatch("-S").out)


def test_each_flag_for_direct3d_gives_one_notice(dispatch):
    flags = [flag.split() for listed in IGNORED_FLAGS.values() for flag in listed]
    printed = dispatch(addition(), *(word for flag in flags for word in flag if not re.fullmatch("-.", word)))
    assert printed.texts == {"A": "11, 22, 33"}
    assert len(re.findall(r"^directrix: --\w+ changes nothing here, as .*$", printed.err, re.MULTILINE)) == len(flags)


def test_the_manual_has_every_flag():
    manual = (Path(__file__).parents[2] / "docs" / "dispatch.md").read_text(encoding="utf-8")
    flags = [flag[0] for listed in FLAGS.values() for flag in listed] + sum(IGNORED_FLAGS.values(), [])  # noqa: RUF017
    assert [name for name in re.findall(r"--\w+", " ".join(flags)) if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dispatch-iterations", 2], "did you mean '--dispatch_iterations'?"),
        (["-r", 0], "at least 1, not '0'"),
        (["-f", "N=2"], "a name, a colon and a value"),
        (["-b", "x:1,-2"], "not '-2'"),
        (["other.json"], "one model at a time"),
    ],
)
def test_bad_flags(dispatch, flags, message):
    assert message in dispatch(addition(), *flags, status=2).err


def test_a_warm_start_imports_nothing_heavy(dispatch):
    dispatch(addition(), "-a", "cpu")
    command = [sys.executable, "-X", "importtime", "-m", "directrix", "dispatch", "-m", "model.json", "-a", "cpu"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.endswith("Resource 'A': 11, 22, 33\n")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not imported & {"onnx", "PIL", "slangpy", "ml_dtypes", "typer", "flatbuffers", "directrix.runtime.compiler"}
