"""The formats that both examples try, for the operands of dots and convolutions."""

from rp_mlir import Options

_NAMES = ("bf16", "f16", "f8E4M3FN+saturate", "f8E5M2", "mxfp8_e4m3", "mxint8", "mxfp6_e2m3", "nvfp4", "mxfp4")
FORMATS: dict[str, Options] = {"f32": {}, **{name: {"round": name, "round_at": "contractions"} for name in _NAMES}}
