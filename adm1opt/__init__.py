"""Estimate what is happening inside an anaerobic digester.

`__init__.pyi` lists the public names. Each is imported on first use, so `import adm1opt` is quick and loads no solver.
"""

from importlib.util import find_spec
from typing import Any

import lazy_loader

from adm1opt.errors import require_extra

# For each name that needs an extra: that extra, what to call the name in a message, and the extra's libraries.
_EXTRAS = {
    **dict.fromkeys(("Observer", "PINN", "PINNFit", "Projection"), ("torch", "a neural network", "torch")),
    "Surrogate": ("omlt", "a surrogate", "omlt", "onnx", "onnxruntime"),
    **dict.fromkeys(("DigesterUnit", "FeedUnit", "SlurryProperties"), ("idaes", "a flowsheet", "idaes")),
}
_load, _, _NAMES = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _NAMES if all(map(find_spec, _EXTRAS.get(name, ())[2:]))]


def __getattr__(name: str) -> Any:
    if name in _EXTRAS:
        require_extra(*_EXTRAS[name])
    return _load(name)


def __dir__() -> list[str]:
    return __all__
