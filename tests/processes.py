"""Runs parts of tests in processes of their own."""

import faulthandler
import mmap
import multiprocessing
import os
import signal
import sys
import tempfile
import warnings
from pathlib import Path

import pytest

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


def in_children(function, count=1, seconds=60):
    """The exit codes of so many forks that run `function` at once. One that hangs is killed."""
    children = [multiprocessing.get_context("fork").Process(target=function) for _ in range(count)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork")
        for child in children:
            child.start()
    for child in children:
        child.join(seconds)
        child.kill()
        child.join()
    return [child.exitcode for child in children]


def _limit(**limits):
    import resource

    for name, limit in (limits | {"CORE": 0}).items():
        kind = getattr(resource, f"RLIMIT_{name}")
        resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))


def in_child(function, seconds=60, megabytes=2000):
    """What went wrong, or None. The child may use this much processor time, and this much more memory."""

    def limited():
        sys.stderr = report
        faulthandler.enable(report)
        faulthandler.register(signal.SIGXCPU, report, chain=True)
        _limit(AS=int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE + (megabytes << 20), CPU=seconds)
        function()

    with tempfile.TemporaryFile("w+") as report:
        (status,) = in_children(limited, seconds=600)
        report.seek(0)
        return (report.read() + (signal.strsignal(-status) if status < 0 else "")) if status else None


def limit_files(nbytes, is_fatal=False):
    """From now on a write past this size fails, as on a full disk, or kills the process half done."""
    _limit(FSIZE=nbytes)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_fatal else signal.SIG_IGN)
