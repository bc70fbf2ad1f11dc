"""What the tests on a real GPU share."""

import pytest

import directrix

needs_gpu = pytest.mark.skipif(len(directrix.devices()) < 2, reason="needs an NVIDIA GPU")


def keep_busy(torch):
    """Holds up PyTorch's current stream for some milliseconds."""
    torch.cuda._sleep(20_000_000)


def assert_doubles_after_queued_work(torch, x, y, evaluate):
    for value in range(1, 5):
        keep_busy(torch)
        x.fill_(value)
        evaluate()
        assert y.tolist() == [2 * value] * len(y)
