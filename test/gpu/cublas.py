"""Compares cuBLAS's products with rp's model of this GPU's tensor cores, run on the CPU and on the GPU itself."""

import sys
from functools import partial

import torch
from bits import dot
from cases import difference, main

import rp_mlir as rp

# By compute capability: rp's name for the device, and the operands that its tensor cores take.
DEVICES = {
    (7, 0): ("v100", "f16"),
    (7, 5): ("t4", "f16"),
    (8, 0): ("a100", "f16 bf16 f32"),
    (8, 9): ("l40", "f16 bf16 f32 f8E4M3FN"),
    (9, 0): ("h100", "f16 bf16 f32 f8E4M3FN"),
    (10, 0): ("b200", "f16 bf16 f32 f8E4M3FN"),
}
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f8E4M3FN": torch.float8_e4m3fn}
# cuBLAS splits the depth of a product whose result is small, which rp does not model.
ROWS, DEPTH, COLUMNS = 4096, 1024, 4096
ROWS_ON_CPU = 64


def by_cublas(x, w, is_fast):
    x, w = x.cuda(), w.cuda()
    if x.dtype == torch.float32:
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        return (x @ w.T).cpu()
    if x.itemsize == 2:
        return torch.mm(x, w.T, out_dtype=torch.float32).cpu()
    one = torch.ones((), device="cuda")
    return torch._scaled_mm(x, w.T, one, one, out_dtype=torch.float32, use_fast_accum=is_fast).cpu()


def compare(accumulator, element, peer=by_cublas, shape=(ROWS, DEPTH, COLUMNS)):
    rows, depth, columns = shape
    torch.manual_seed(0)
    x, w = (torch.randn(count, depth).to(DTYPES[element]) for count in (rows, columns))
    wanted = peer(x, w, accumulator.endswith("+fast")).numpy()
    problems = []
    for device, part in (("cpu", x[:ROWS_ON_CPU]), ("cuda", x)):
        got = rp.compile(dot(len(part), depth, columns, element), accumulate=accumulator, device=device)(part, w)
        if problem := difference(got.numpy(), wanted[: len(part)]):
            problems.append(f"on {device}, {problem}")
    return "; ".join(problems) or None


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("error: this PyTorch finds no GPU, so cuBLAS cannot be called")
    if torch.cuda.get_device_capability() not in DEVICES:
        sys.exit(f"error: rp has no model of the tensor cores of the {torch.cuda.get_device_name()} to compare")
    device, elements = DEVICES[torch.cuda.get_device_capability()]
    pairs = [(device, element) for element in elements.split()] + [("h100+fast", "f8E4M3FN")] * (device == "h100")
    main(__doc__, {"/".join(pair): partial(compare, *pair) for pair in pairs})
