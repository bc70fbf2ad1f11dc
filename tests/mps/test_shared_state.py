"""Methods that share buffers, against the results of ExecuTorch's own runtime."""

import pickle

import numpy as np
import pytest
from exported import HERE, assert_close, calls

import directrix
from directrix.debugging import check

PATH = HERE / "exports" / "conversation.pte"
NAMES = [str(name) for key, name in np.load(PATH.with_suffix(".npz")).items() if key.endswith("method")]
STEPS = list(zip(NAMES, calls(PATH), strict=True))
ONES = {"input_0": np.ones(3, np.float32)}


@pytest.mark.parametrize("first", ["decode", "flat"])
def test_methods_see_what_others_wrote(first, device_name):
    model = directrix.load(PATH, device_name, method=first)
    model.method("prefill").warm_up()
    for name, (inputs, expected) in STEPS:
        assert_close(model.method(name).run(inputs), expected)
    assert model.method("prefill").method(first) is model.method(first) is model


def test_contexts_hold_separate_conversations_and_reset_them_whole(device_name):
    model = directrix.load(PATH, device_name, method="counted")
    firsts = model.context(), model.context()
    conversations = [{name: model.method(name).context(sharing=first) for name in NAMES} for first in firsts]
    for _ in range(2):
        for name, (inputs, expected) in STEPS:
            for contexts in conversations:
                assert_close(contexts[name].run(inputs), expected)
        for first in firsts:
            first.reset()


def test_methods_that_are_pickled_together_still_share(device_name):
    model = directrix.load(PATH, device_name, method="prefill")
    copies = pickle.loads(pickle.dumps({name: model.method(name) for name in NAMES}))
    for name, (inputs, expected) in STEPS:
        assert_close(copies[name].run(inputs), expected)


def test_loading_apart_is_refused_while_the_partner_is_in_use(device_name):
    context = directrix.load(PATH, device_name, method="prefill").method("flat").context()
    with pytest.raises(directrix.Error, match=r"'decode' shares state.* for 'prefill'; call `.method\('decode'\)`"):
        directrix.load(PATH.read_bytes(), device_name, method="decode")
    # A second conversation, and a look at one method alone.
    directrix.load(PATH, device_name, method="prefill").method("decode")
    assert check(PATH, STEPS[2][1][0], device=device_name, method="decode") == []
    del context
    assert_close(directrix.load(PATH, device_name, method="counted").run(STEPS[0][1][0]), STEPS[0][1][1])


@pytest.mark.parametrize(
    ("name", "other", "result"), [("separate_state", "again", 2), ("shared_state", "stateless", 3)]
)
def test_methods_that_share_nothing_stay_apart(name, other, result, device_name):
    path = PATH.with_stem(name)
    model = directrix.load(path, device_name)
    model.run(ONES)
    for apart in (model.method(other), directrix.load(path, device_name, method=other)):
        assert apart.run(ONES)["output_0"].tolist() == [result] * 3


def test_what_cannot_share_is_refused():
    model, unrelated = (directrix.load(PATH, method="prefill") for _ in range(2))
    for wrong in (unrelated.context(), model):
        with pytest.raises(directrix.Error, match="sharing takes a context of this model"):
            model.context(sharing=wrong)
    with pytest.raises(directrix.Error, match="no method 'encode'"):
        model.method("encode")
    with pytest.raises(directrix.Error, match="has no methods"):
        directrix.load(HERE / "cases" / "blob_add_mul.bin").method("forward")
