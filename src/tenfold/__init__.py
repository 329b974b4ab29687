"""tenfold: a lazy tensor engine and a compiler for NumPy code.

`__init__.pyi` lists the public names. Each is imported when it is first used, and everything else is private.
"""

import lazy_loader as _lazy_loader

_import_name, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'tenfold' has no attribute {name!r}")
    from tenfold._base.signals import uninterrupted

    with uninterrupted():  # an import that is cut short can leave a package half made
        from tenfold._functions.methods.attaching import publish

        value = globals()[name] = _import_name(name)
    publish(__name__, __all__, value)
    return value


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext tenfold` calls."""
    from tenfold._features.run import notebooks

    notebooks.load(shell)


def unload_ipython_extension(shell: object) -> None:
    from tenfold._features.run import notebooks

    notebooks.unload(shell)
