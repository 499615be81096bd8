import dataclasses
import html.parser
import io
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import written_graphs as written

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    index: int = dataclasses.field(default=0, metadata={"static": True})
    stride: tuple = dataclasses.field(default=(1, 1), metadata={"static": True})


def info_of(tree, **options):
    return ckpt.info(io.BytesIO(ckpt.dumps(tree, **options)))


def tree_of(tree):
    """The printed tree, without the heading."""
    printed = str(info_of(tree)).splitlines()
    return printed[1 + [line.startswith("written with") for line in printed].index(True) :]


def ones(*shape):
    return jnp.ones(shape)


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.open, self.text = [], [], ""
        self.feed(source)
        assert not self.open

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data


def test_records():
    tree = {
        "layer": Layer(jnp.ones((2, 3), jnp.bfloat16)),
        "a/b": np.zeros(10_000, np.int16),
        "key": jax.random.key(0),
    }
    found = info_of(tree, metadata={"epoch": 3}, compress=True)
    assert found.metadata == {"epoch": 3}
    assert found.names == (f"{__name__}:Layer",)
    assert found.libraries["jax"] == jax.__version__
    assert (found.step, found.metrics) == (None, {})
    assert set(found.arrays) == {"layer.weight", '["a/b"]', "key"}
    weight, zeros = found.arrays["layer.weight"], found.arrays['["a/b"]']
    assert (weight.shape, weight.dtype, weight.kind) == ((2, 3), "bfloat16", "jax")
    assert zeros.kind == "numpy" and zeros.stored_bytes < zeros.nbytes == 20_000
    assert found.arrays["key"].prng == "threefry2x32"
    assert found.nbytes == 20_020
    with pytest.raises(dataclasses.FrozenInstanceError):
        weight.shape = ()


def test_sharding():
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("data",))
    found = info_of(jax.device_put(ones(4, 2), jax.NamedSharding(mesh, jax.P("data"))))
    sharding = found.arrays[""].sharding
    assert (sharding.mesh, sharding.spec[0]) == ((("data", 1),), ("data",))
    assert "P(data" in str(found) and "mesh(data=1)" in str(found)


def test_step_and_metrics(tmp_path):
    ckpt.save(tmp_path / "a", 1)
    step = {"number": 7, "metrics": {"loss": "0.25"}}
    found = ckpt.info(written.edit_manifest(tmp_path / "a", lambda m: m.update(step=step)))
    assert (found.step, found.metrics) == (7, {"loss": 0.25})
    assert "step: 7\nmetrics: loss=0.25" in str(found)


def test_repeated_layers_fold_and_say_what_varies():
    layers = [Layer(ones(4, 4), index) for index in range(12)] + [Layer(ones(4, 2))]
    assert tree_of({"layers": layers}) == [
        "dict  800 B  1 item",
        "└─ layers  list  800 B  13 items",
        "   ├─ {0..11}  x12  Layer  64 B each",
        "   │  ├─ weight  float32[4, 4]  64 B",
        "   │  ├─ index  0 | 1 | 2 | ...  varies",
        "   │  └─ stride=(1, 1)",
        "   └─ 12  Layer  32 B",
        "      ├─ weight  float32[4, 2]  32 B",
        "      └─ index=0, stride=(1, 1)",
    ]


def test_interleaved_and_named_layers_fold():
    flat = {f"h.{i}.{name}": ones(n) for i in range(11) for name, n in [("w", 2), ("b", 1)]}
    assert tree_of(dict(sorted(flat.items())))[1:] == [
        '├─ ["h.{0..10}.b"]  x11  float32[1]  4 B each',
        '└─ ["h.{0..10}.w"]  x11  float32[2]  8 B each',
    ]
    assert tree_of([x for _ in range(4) for x in (ones(1), jax.nn.relu)])[1:] == [
        "├─ {0..6..2}  x4  float32[1]  4 B each",
        "└─ {1..7..2}  x4  jax.nn:relu",
    ]


def test_another_dtype_does_not_fold():
    assert len(tree_of([ones(2), jnp.ones(2, jnp.int32)])) == 3


def test_shared_arrays_and_cycles_point_to_their_first_path():
    tree = {"embed": (weight := ones(8)), "head": weight}
    tree["itself"] = tree
    assert tree_of(tree) == [
        "dict  32 B  3 items",
        "├─ embed  float32[8]  32 B",
        "├─ head  float32[8]  same as embed",
        "└─ itself  dict  same as the root",
    ]


def test_long_values_are_cut_short():
    printed = tree_of({"text": "x" * 10_000, "number": 1 << 100_000, "list": list(range(5000))})
    assert max(map(len, printed)) < 100
    assert printed[-1].endswith("... 4,960 more")


@pytest.mark.parametrize("leaf", [np.ones(2), 5], ids=["array", "number"])
def test_shared_references_do_not_unfold(tmp_path, leaf):
    found = ckpt.info(written.write_doubling(tmp_path / "a", leaf))
    assert len(str(found).splitlines()) < 60
    assert len(found._repr_html_()) < 30_000


def test_the_deepest_tree(tmp_path):
    found = ckpt.info(written.write_chain(tmp_path / "a"))
    assert str(found).endswith("(1000) └─ 0  float64[2]  16 B  numpy")
    assert Page(found._repr_html_()).tags.count("details") == 100


def test_an_unknown_graph_feature_leaves_the_arrays(tmp_path):
    ckpt.save(tmp_path / "a", {"w": np.ones(3)}, metadata={"a": 1})
    found = ckpt.info(written.edit_manifest(tmp_path / "a", written.add_unknown_graph_feature))
    assert found.arrays["w"].shape == (3,) and found.metadata == {"a": 1}
    assert "holograms" in str(found) and "w  float64[3]" in str(found)


def test_text_from_a_file_stays_text(tmp_path):
    found = ckpt.info(written.write_odd_text(tmp_path / "a"))
    assert str(found).replace("\n", "").isprintable() and "\nforged" not in str(found)
    page = Page(found._repr_html_())
    assert set(page.tags) == {"div", "span", "details", "summary"}
    assert written.MARKUP in page.text


def test_reads_no_array(tmp_path):
    class Counting(io.BytesIO):
        count = 0

        def read(self, size=-1):
            self.count += len(data := super().read(size))
            return data

        def readinto(self, buffer):
            self.count += (size := super().readinto(buffer))
            return size

    stream = Counting(ckpt.dumps({"w": np.ones(1 << 18)}))
    assert ckpt.info(stream).nbytes == 2 << 20
    assert 0 < stream.count < 100_000


def test_imports_neither_jax_nor_numpy(tmp_path):
    ckpt.save(tmp_path / "a", Layer(ones(2)))
    script = (
        "import sys, pyjaxckpt; found = pyjaxckpt.info(sys.argv[1]);"
        "assert 'Layer' in str(found) and found._repr_html_();"
        "assert not {'jax', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "a"], check=True)


def test_a_missing_or_foreign_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        ckpt.info(tmp_path / "a")
    (tmp_path / "a").write_text("some other kind of file, long enough")
    with pytest.raises(ckpt.FormatError, match="not a pyjaxckpt checkpoint"):
        ckpt.info(tmp_path / "a")
