from importlib.util import find_spec

from stream_cssl.errors import UserError

_MODULES = {"onnx": ("onnx", "onnxruntime", "onnxscript"), "dask": ("distributed",)}


def require_extra(name: str) -> None:
    if missing := [module for module in _MODULES[name] if find_spec(module) is None]:
        raise UserError(f"this needs {', '.join(missing)}; in a clone of stream-cssl, run: pip install '.[{name}]'")
