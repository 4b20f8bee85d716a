import enum
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

class Error(Exception): ...

class PrecisionModel(enum.Enum):
    cpu = 0
    tpu = 1
    gpu = 2

class Program:
    def __init__(self, text: str, name: str, entry: str, model: PrecisionModel, threads: int | None) -> None: ...
    @property
    def inputs(self) -> list[tuple[list[int], str]]: ...
    @property
    def results(self) -> list[tuple[list[int], str]]: ...
    @property
    def advice(self) -> str: ...
    def compile(
        self, round: str | None, sites: str | None, accumulate: str | None, seed: int, optimize: bool
    ) -> None: ...
    def run(
        self, arguments: Sequence[NDArray[np.uint8]], seed_offset: int | None = None
    ) -> list[NDArray[np.uint8]]: ...
    def sweep(
        self,
        arguments: Sequence[NDArray[np.uint8]],
        title: str,
        exponent_bits: Sequence[int],
        mantissa_bits: Sequence[int],
        formats: Sequence[str],
        sites: str,
        tolerance: float,
        sensitivity: str | None,
        profile: str,
        search: bool,
        accumulate: str | None,
        seed: int,
    ) -> dict[str, str]: ...
