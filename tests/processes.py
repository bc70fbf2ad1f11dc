"""Runs parts of tests in processes of their own."""

import multiprocessing
import os
import signal
import warnings

import pytest

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def in_children(function, count=1):
    """The exit codes of so many forks that run `function` at once. One that hangs is killed."""
    children = [multiprocessing.get_context("fork").Process(target=function) for _ in range(count)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork")
        for child in children:
            child.start()
    for child in children:
        child.join(60)
        child.kill()
        child.join()
    return [child.exitcode for child in children]


def limit_files(nbytes, is_fatal=False):
    """From now on a write past this size fails, as on a full disk, or kills the process half done."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, nbytes))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_fatal else signal.SIG_IGN)
