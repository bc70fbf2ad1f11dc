"""The FlatBuffers reader and writer, against the library's own accessors."""

import contextlib
import random

import flatbuffers
import pytest

import directrix
from directrix import flat

PAIR = flat.Struct("Pair", small=flat.INT8, large=flat.FLOAT64, middle=flat.UINT16)
LEAF = flat.Table("Leaf", name=flat.STRING, weight=flat.INT32.defaulting(7))
TREE = flat.Table(
    "Tree",
    flag=flat.BOOL,
    choice=flat.Union([LEAF, PAIR]),
    pair=PAIR,
    pairs=flat.Vector(PAIR),
    numbers=flat.Vector(flat.INT64),
    names=flat.Vector(flat.STRING),
    blob=flat.BYTES,
)
TREE.fields["children"] = flat.Vector(TREE)

SAMPLE = TREE(
    flag=True,
    choice=LEAF(name="naïve", weight=0),
    pair=PAIR(small=-3, large=0.5, middle=9),
    pairs=(PAIR(small=1), PAIR(middle=65535)),
    numbers=(1 << 40, -1),
    names=("a", ""),
    blob=b"\0\1\2",
    children=(TREE(choice=PAIR(large=2.0)), TREE(choice=LEAF())),
)


@pytest.mark.parametrize("size_prefixed", [False, True])
def test_what_is_written_is_read_back(size_prefixed):
    data = flat.write(SAMPLE, TREE, b"TREE", size_prefixed=size_prefixed)
    tree = flat.read(data, TREE, size_prefixed=size_prefixed)
    assert tree == SAMPLE
    assert [child.choice.kind for child in tree.children] == ["Pair", "Leaf"]
    assert tree.children[1].choice.weight == 7


def test_the_library_reads_what_is_written():
    data, types = flat.write(SAMPLE, TREE), flatbuffers.number_types
    table = flatbuffers.Table(data, int.from_bytes(data[:4], "little"))
    assert table.GetSlot(4 + 2 * 1, 0, types.Uint8Flags) == 1
    pair = table.Pos + table.Offset(4 + 2 * 3)
    assert pair % 8 == 0
    assert (table.Get(types.Float64Flags, pair + 8), table.Get(types.Uint16Flags, pair + 16)) == (0.5, 9)
    assert table.Get(types.Uint16Flags, table.Vector(table.Offset(4 + 2 * 4)) + 24 + 16) == 65535
    assert list(table.GetVectorAsNumpy(types.Int64Flags, table.Offset(4 + 2 * 5))) == [1 << 40, -1]


@pytest.mark.parametrize(
    ("record", "message"),
    [(LEAF(weight=1 << 31), "Leaf.weight"), (LEAF(weight=0.5), "int32"), (LEAF(name=3), "not a string")],
)
def test_values_that_do_not_fit_are_refused(record, message):
    with pytest.raises(directrix.Error, match=message):
        flat.write(record, LEAF)


@pytest.mark.parametrize(("levels", "width", "message"), [(40, 2, "too often"), (100, 1, "nested")])
def test_shared_and_nested_tables_are_bounded(levels, width, message):
    builder, children = flatbuffers.Builder(), []
    for _ in range(levels):
        builder.StartVector(4, len(children), 4)
        for child in children:
            builder.PrependUOffsetTRelative(child)
        vector = builder.EndVector()
        builder.StartObject(9)
        builder.PrependUOffsetTRelativeSlot(8, vector, 0)
        children = [builder.EndObject()] * width
    builder.Finish(children[0])
    with pytest.raises(directrix.Error, match=message):
        flat.read(bytes(builder.Output()), TREE)


def test_damage_gives_a_record_or_an_error():
    data, generator, survivors = flat.write(SAMPLE, TREE), random.Random(0), 0
    for _ in range(2000):
        damaged = bytearray(data)
        damaged[generator.randrange(len(data))] = generator.randrange(256)
        with contextlib.suppress(directrix.Error):
            survivors += flat.read(damaged, TREE).kind == "Tree"
    assert 0 < survivors < 2000
