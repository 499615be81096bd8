"""A stand-in for `os` inside the storage layer, which can fail or lack any call."""

import os

from pyjaxckpt._storage import atomic, local

WATCHED = (
    *("open", "close", "write", "writev", "fsync", "link", "replace", "mkdir", "unlink"),
    *("rmdir", "stat", "fstat", "scandir", "preadv"),
)


class System:
    """`hook(name, function, arguments)` runs in place of each watched call."""

    def __init__(self, hook=None, without=()):
        self._hook, self._without = hook, without
        self.calls = []

    def install(self, monkeypatch):
        for module in (atomic, local):
            monkeypatch.setattr(module, "os", self)
        return self

    def __getattr__(self, name):
        if name in self._without:
            raise AttributeError(name)
        function = getattr(os, name)
        if name not in WATCHED:
            return function

        def watched(*arguments, **options):
            self.calls.append(name)
            if self._hook is None:
                return function(*arguments, **options)
            return self._hook(name, lambda *given: function(*given, **options), arguments)

        return watched


def failing(number, *names):
    """A hook that fails every call of these names with this errno."""

    def hook(name, function, arguments):
        if name in names:
            raise OSError(number, os.strerror(number))
        return function(*arguments)

    return hook


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
