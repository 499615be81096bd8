import enum
import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pyjaxckpt as ckpt
from pyjaxckpt._runtime import progress

pytestmark = pytest.mark.core


class Split(enum.Enum):
    TRAIN = 1


class Counting(io.BytesIO):
    count = 0

    def read(self, size=-1):
        self.count += size
        return super().read(size)


@pytest.fixture
def tree():
    weight = jnp.linspace(0, 1, 2_000_000)
    return {
        "model": {"w": weight, "tied": weight, "key": jax.random.key(0)},
        "opt": [np.linspace(0, 1, 900_000), jnp.asarray(3)],
    }


@pytest.fixture
def path(tmp_path, tree):
    ckpt.save(tmp_path / "state.jaxckpt", tree)
    return tmp_path / "state.jaxckpt"


@pytest.mark.parametrize(
    ("key", "step"),
    [
        *[("name", ".name"), (3, ".3"), ("3", '["3"]'), ('a/b."]', r'["a/b.\"]"]'), ("", '[""]')],
        *[(-1, "[-1]"), (None, "[null]"), (True, "[true]"), (0.5, "[f0.5]"), (b"\1", "[x01]")],
        *[(("enc", 0), '[("enc",0)]'), (Split.TRAIN, "[.TRAIN]"), ("λ", '["λ"]')],
    ],
)
def test_every_key_has_a_path(key, step):
    data = ckpt.dumps({"t": {key: np.arange(2)}})
    assert list(ckpt.load_arrays(io.BytesIO(data))) == [f"t{step}"]
    for path in (f"t{step}", ("t", key)):
        assert ckpt.loads(data, select=path).tolist() == [0, 1]


def test_select_reads_only_its_own_bytes(path, tree):
    stream = Counting(path.read_bytes())
    assert ckpt.load(stream, select="model")["w"].shape == (2_000_000,)
    assert 0 < stream.count - tree["model"]["w"].nbytes < 8192


def test_replaced_and_abstract_arrays_are_not_read(path):
    stream = Counting(path.read_bytes())
    assert ckpt.load(stream, replace={"model": 1, ("opt", 0): 2}) == {"model": 1, "opt": [2, 3]}
    shapes = ckpt.load(stream, arrays="abstract")
    assert stream.count < 16384
    assert shapes["opt"][1] == jax.ShapeDtypeStruct((), "int32", weak_type=True)
    assert shapes["model"]["key"].dtype == jax.random.key(0).dtype


def test_load_arrays(path):
    assert list(ckpt.load_arrays(path)) == ["model.w", "model.key", "opt.0", "opt.1"]
    assert list(ckpt.load_arrays(path, select="model.tied")) == ["model.tied"]
    with pytest.raises(ckpt.MismatchError, match="matches nothing; model has: tied"):
        ckpt.load_arrays(path, select="model.tide")


def test_kinds_of_array(path):
    assert {type(x) for x in jax.tree.leaves(ckpt.load(path, arrays="numpy"))} == {np.ndarray}
    on_device = ckpt.load(path, arrays="jax", dtype="float32")
    assert all(isinstance(x, jax.Array) for x in jax.tree.leaves(on_device))


def test_dtype_casts_floats_alone_and_keeps_ties(path, tree):
    got = ckpt.load(path, dtype=jnp.bfloat16)
    assert [x.dtype.name for x in got["opt"]] == ["bfloat16", "int32"]
    assert got["model"]["w"] is got["model"]["tied"]
    assert (got["model"]["w"] == tree["model"]["w"].astype(jnp.bfloat16)).all()
    with pytest.warns(ckpt.CheckpointWarning, match="(?s)past the range.*big as float16"):
        ckpt.loads(ckpt.dumps({"big": jnp.asarray([1e9])}), dtype="float16")
    with pytest.raises(ValueError, match="floating"):
        ckpt.load(path, dtype="int8")


def test_mmap_is_verified_and_never_changes_the_file(path, tree):
    before = path.read_bytes()
    got = ckpt.load(path, mmap=True)
    with pytest.raises(ValueError, match="read-only"):
        got["opt"][0][0] = 1
    jax.jit(lambda w: w + 1, donate_argnums=0)(got["model"]["w"]).block_until_ready()
    assert path.read_bytes() == before
    ckpt.save(path, None)
    np.testing.assert_array_equal(got["opt"][0], tree["opt"][0])
    path.write_bytes(before[:5_000_000] + b"\xff" + before[5_000_001:])
    with pytest.raises(ckpt.FormatError, match="model.w.*checksum"):
        ckpt.load(path, mmap=True)


@pytest.mark.parametrize("compress", [True, 3])
def test_compression(tmp_path, compress):
    rng = np.random.default_rng(0)
    tree = {
        "weights": jnp.asarray(rng.normal(size=1_500_000), jnp.bfloat16),
        "rows": np.tile(rng.normal(size=500), (400, 1)),
        "noise": rng.integers(0, 256, 10_000, np.uint8),
    }
    sizes = {name: len(ckpt.dumps(x, compress=compress)) / x.nbytes for name, x in tree.items()}
    assert sizes["weights"] < 0.68
    assert sizes["rows"] < 0.02
    assert sizes["noise"] < 1.06
    ckpt.save(tmp_path / "small", tree, compress=compress)
    got = ckpt.load(tmp_path / "small", mmap=True)
    assert all(np.array_equal(got[name], x) for name, x in tree.items())


def test_progress_counts_every_byte(path, tree):
    saved, loaded = [], []
    ckpt.save(path, tree, compress=True, progress=lambda *pair: saved.append(pair))
    ckpt.load(path, progress=lambda *pair: loaded.append(pair))
    for reports in (saved, loaded):
        assert len(reports) > 2
        assert reports == sorted(reports)
        assert reports[-1] == (15_200_012, 15_200_012)


def test_a_bar_needs_a_terminal_and_slow_work(path, monkeypatch, capsys):
    def output(**options):
        ckpt.load(path, **options)
        return capsys.readouterr().err

    monkeypatch.setattr(progress, "BAR_DELAY_SECONDS", 0)
    assert output() == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert "15.2 MB of 15.2 MB" in output()
    assert output(progress=False) == ""
    monkeypatch.setattr(progress, "BAR_DELAY_SECONDS", 1e9)
    assert output() == ""
