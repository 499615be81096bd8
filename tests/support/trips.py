"""Round trips, and modules written on the spot."""

import importlib
import linecache
import sys
import textwrap

import pyjaxckpt as ckpt


def trip(tree, **options):
    return ckpt.loads(ckpt.dumps(tree), **options)


class Modules:
    """Each write imports the module afresh, as a new run of an edited program would."""

    def __init__(self, folder):
        self.folder = folder

    def edit(self, name, text):
        path = self.folder.joinpath(*name.split(".")).with_suffix(".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        linecache.clearcache()
        importlib.invalidate_caches()

    def write(self, name, text):
        self.edit(name, text)
        name = name.removesuffix(".__init__")
        sys.modules.pop(name, None)
        return importlib.import_module(name)

    def remove(self, *names):
        """Leave this program as one that has never had these modules."""
        self.forget()
        for name in names:
            self.folder.joinpath(*name.split(".")).with_suffix(".py").unlink()
            package = name.partition(".")[0]
            for module in [module for module in sys.modules if module.partition(".")[0] == package]:
                del sys.modules[module]
        importlib.invalidate_caches()

    def forget(self):
        for name, module in list(sys.modules.items()):
            if str(self.folder) in str(vars(module).get("__file__") if module else ""):
                del sys.modules[name]
