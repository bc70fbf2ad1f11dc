"""Builds small models, and runs `directrix dispatch` on them."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "dispatch"


def resource(values, kind="FLOAT32", **more):
    return {"initialValuesDataType": kind, "initialValues": values, **more}


def zeros(count, kind="FLOAT32"):
    return resource({"valueCount": count, "value": 0}, kind)


def tensor(*sizes, kind="FLOAT32", **more):
    return {"DataType": kind, "Sizes": list(sizes), **more}


def call(name, **bindings):
    return {"type": "dispatch", "dispatchable": name, "bindings": bindings}


def show(name, **more):
    return {"type": "print", "resource": name, **more}


def save(name, path, **more):
    return {"type": "writeFile", "resource": name, "targetPath": path, **more}


def model(resources, dispatchables=None, *commands):
    """With no commands, it prints every resource."""
    return {
        "resources": resources,
        "dispatchables": dispatchables or {},
        "commands": [*(commands or map(show, resources))],
    }


def addition():
    """Adds B to A, in place."""
    add = {"type": "ELEMENT_WISE_ADD", "desc": {name: tensor(3) for name in ("ATensor", "BTensor", "OutputTensor")}}
    resources = {"A": resource([1, 2, 3]), "B": resource([10, 20, 30])}
    return model(resources, {"add": add}, call("add", ATensor="A", BTensor="B", OutputTensor="A"), show("A"))


class Printed(NamedTuple):
    out: str
    err: str

    @property
    def texts(self):
        """What was last printed of each resource."""
        return dict(re.findall(r"^Resource '(.*)': (.*)$", self.out, re.MULTILINE))

    def numbers(self, name):
        return [float(text) for text in self.texts[name].split(", ")]


@pytest.fixture
def dispatch(command, monkeypatch, tmp_path, device_name):
    """Runs the command in an empty folder. A model that is a dict or bytes is saved as model.json first."""
    monkeypatch.chdir(tmp_path)

    def run(source, *flags, status=0):
        if isinstance(source, dict | bytes):
            Path("model.json").write_bytes(json.dumps(source).encode() if isinstance(source, dict) else source)
            source = "model.json"
        arguments = ["-a", device_name, "--threads", 1, source, *flags]
        return Printed(*command("dispatch", *arguments, status=status))

    return run


@pytest.fixture
def refused(dispatch):
    """Runs a faulty model that starts by writing a file, checks that nothing ran, and gives the message."""

    def run(faulty, *flags):
        faulty["resources"]["canary"] = resource([1])
        faulty["commands"].insert(0, save("canary", "canary.dat"))
        printed = dispatch(faulty, *flags, status=1)
        assert len(printed.out.splitlines()) == 1 and not Path("canary.dat").exists()
        assert printed.err.startswith("directrix: model.json: ")
        return printed.err

    return run
