"""Prints every public name with its signature. After adding one, write the output to `public_names.txt`."""

import importlib
import inspect
import re

MODULES = ["", ".algebra", ".backend", ".fft", ".lib.stride_tricks", ".linalg", ".prims", ".random", ".special"]
INCIDENTAL = {"__annotate__", "__annotate_func__", "__delattr__", "__post_init__", "__repr__", "__setattr__"}


def _signature(value):
    """Without annotations, which no caller depends on. One that is NumPy's changes with NumPy."""
    value = inspect.unwrap(value)
    if not (inspect.isfunction(value) and (value.__module__ or "").startswith("tenfold")):
        return ""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(value).parameters.values()]
    return re.sub(r"<[^<>]* at 0x\w+>", "...", str(inspect.Signature(parameters)))


def _members(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("tenfold")]
    names = {name for base in own for name in (*vars(base), *getattr(base, "__dataclass_fields__", ()))}
    for name in sorted(names - INCIDENTAL):
        value = inspect.getattr_static(kind, name, None)
        signature = _signature(getattr(value, "__func__", value))
        if not name.startswith("_") or (name.endswith("__") and signature):
            yield name + signature


def lines():
    for module in [importlib.import_module("tenfold" + name) for name in MODULES]:
        for name in sorted(module.__all__):
            yield f"{module.__name__}.{name}{_signature(value := getattr(module, name))}"
            if inspect.isclass(value):
                bases = [base.__name__ for base in value.__mro__[1:-3] if issubclass(value, Exception)]
                yield from [f"{module.__name__}.{name} is a {base}" for base in bases]
                yield from [f"{module.__name__}.{name}.{member}" for member in _members(value)]


if __name__ == "__main__":
    print(*lines(), sep="\n")
