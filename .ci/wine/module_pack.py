"""Imports from one file of compiled modules. Run as a program, it makes that file.

Wine answers each question about a file through its server, which makes an import cost ten times
what it does on Linux, and a daemon makes four hundred. Every process in the Wine venv loads this.
"""

import marshal
import os
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import SourceFileLoader

PACK = os.path.join(sys.prefix, "modules.pack")
# Tests put other copies of these first on the path.
OURS = ("hcom", "relay")


class PackedLoader(SourceFileLoader):
    def get_code(self, name):
        _, start, end = places[name]
        return marshal.loads(codes[start:end])


class PackFinder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name in OURS or name not in places:
            return None
        origin = places[name][0]
        if path and not origin.startswith(next(iter(path))):
            return None
        spec = ModuleSpec(name, PackedLoader(name, origin), origin=origin)
        spec.has_location = True
        if origin.endswith("__init__.py"):
            spec.submodule_search_locations = [os.path.dirname(origin)]
        return spec


def make():
    """Of all that our modules load, with the libraries that they import only when needed."""
    import contextlib
    import importlib
    import pkgutil

    for package in (*OURS, "amqtt", "zeroconf"):
        found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.", id)
        for each in found:
            if not each.name.endswith("__main__"):
                with contextlib.suppress(ImportError):
                    importlib.import_module(each.name)
    index, packed = {}, bytearray()
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__spec__", None)
        if spec and spec.name == name and type(spec.loader) is SourceFileLoader:
            start = len(packed)
            packed += marshal.dumps(spec.loader.get_code(name))
            index[name] = spec.origin, start, len(packed)
    head = marshal.dumps(index)
    with open(PACK, "wb") as file:
        file.write(len(head).to_bytes(4) + head + packed)


if __name__ == "__main__":
    make()
elif os.path.exists(PACK):
    import mmap

    with open(PACK, "rb", 0) as file:
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    places, codes = marshal.loads(whole[4:]), whole[4 + int.from_bytes(whole[:4]) :]
    sys.meta_path.insert(-1, PackFinder)
