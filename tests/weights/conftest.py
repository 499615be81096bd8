import pytest


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def bytes_read(monkeypatch):
    """A list with the size of each read from a local file."""
    from pyjaxckpt._storage.local import _FileSource

    sizes, read_into = [], _FileSource.read_into

    def counting(source, offset, buffers):
        sizes.append(sum(map(len, buffers)))
        return read_into(source, offset, buffers)

    monkeypatch.setattr(_FileSource, "read_into", counting)
    return sizes
