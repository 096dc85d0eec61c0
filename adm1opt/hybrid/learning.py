"""What any training gives: terms, which can be read as laws or exported."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from adm1opt.adm1da.species import get_unit
from adm1opt.arguments import check_number
from adm1opt.dae.terms import Formula, Term
from adm1opt.errors import InputError, check_names, require_extra
from adm1opt.files import StrPath


@dataclass(frozen=True, eq=False)
class Learning:
    """`tables` has each batch's fitted course by time. `statistics["misfit"]` is in standard deviations, RMS."""

    terms: Mapping[str, Term] = field(repr=False)
    tables: list[pd.DataFrame] = field(repr=False)
    statistics: Mapping[str, Any]

    def law(self, name: str, tolerance: float = 0.05) -> Formula:
        """The shortest formula that is within a share `tolerance` of a term, RMS, along the fitted courses."""
        require_extra("laws", "sparse regression", "sklearn")
        from adm1opt.hybrid.laws import sparsest

        return sparsest(self._term(name), pd.concat(self.tables), check_number(tolerance, "tolerance", above=0))

    def export(self, name: str, path: StrPath) -> None:
        """Write a term as an ONNX file, which `Surrogate.load` reads."""
        require_extra("omlt", "an export", "omlt", "onnx", "onnxruntime")
        from adm1opt.surrogates.surrogate import Surrogate
        from adm1opt.surrogates.tracing import ONNX, Tensor

        term = self._term(name)
        ranges = zip(term.inputs, term.ranges, strict=True)
        inputs = {own: {"unit": get_unit(own), "low": low, "high": high} for own, (low, high) in ranges}
        value = term({own: Tensor(own) for own in inputs}, ONNX)
        Surrogate.traced(inputs, {name: value}, {"method": self.statistics["method"]}).save(path)

    def _term(self, name: str) -> Term:
        check_names([name], self.terms, "term")
        if not self.terms[name].inputs:
            raise InputError(f"{name} is a constant: {self.terms[name]}")
        return self.terms[name]
