"""CasADi's C code for one row, made to run on several rows at once.

That code is a list of assignments to variables of the type `casadi_real`. With a vector type in its place, arithmetic
needs no change. Any other operation is applied lane by lane, so each row gets exactly the scalar code's result.
"""

import re
from functools import cache

from adm1opt.integrate.build_cache import BuildError, simd_extensions

VERSION = "2"  # of this rewriting, for the cache

# (NumPy's names for an instruction set, doubles in a register, compiler flag)
_SETS = (({"AVX512F", "X86_V4"}, 8, "-mavx512f"), ({"AVX2", "X86_V3"}, 4, "-mavx2"))
# Without the last, gcc calls exp with the vector registers' upper halves in use, which can triple a step's time.
_ALWAYS = ("-fopenmp-simd", "-fno-trapping-math", "-fno-math-errno", "-fexpensive-optimizations")
_FRAME = """
#include <math.h>
#include <stddef.h>
typedef double casadi_real __attribute__((vector_size(8 * LANES)));
#define casadi_inf INFINITY
#define casadi_nan NAN
#define casadi_sq(x) (x * x)
#define casadi_fabs fabs
#define casadi_log1p log1p
#define casadi_expm1 expm1
#define casadi_hypot hypot
#define casadi_sign(x) (x < 0 ? -1 : x > 0 ? 1 : x)
#define casadi_fmax(x, y) (x > y || y != y ? x : y)
#define casadi_fmin(x, y) (x < y || y != y ? x : y)
#define EACH _Pragma("omp simd") for (int i = 0; i < LANES; i++)
#define COPY(size, to, from) \\
  for (ptrdiff_t i = 0, row = first; i < LANES; i++, row += row + 1 < rows) for (int k = 0; k < size; k++) to = from;
void run(ptrdiff_t rows, const double *first_in, const double *second_in, double *out) {{
  casadi_real x0[{0} + 1], x1[{1} + 1], r[{2} + 1], zero = {{0}};
  for (ptrdiff_t first = 0; first < rows; first += LANES) {{
    COPY({0}, x0[k][i], first_in[row * {0} + k]) COPY({1}, x1[k][i], second_in[row * {1} + k])
    {3}
    COPY({2}, out[row * {2} + k], r[k][i])
  }}
}}
"""


@cache
def flags() -> tuple[str, ...]:
    """For the widest vectors that this processor has."""
    lanes, *switch = next((rest for names, *rest in _SETS if names & simd_extensions()), (2,))
    return (f"-DLANES={lanes}", *map(str, switch), *_ALWAYS)


def widened(code: str, sizes: tuple[int, int, int]) -> str:
    """A function `run` over rows, from the code of one with two arguments and a result, of the given `sizes`."""
    body = code.partition("int mem) {\n")[2].partition("return 0;")[0]
    body = re.sub(r"arg\[(\d)\]\? arg\[\d\]\[(\d+)\] : 0", r"x\1[\2]", body)
    body, stores = re.subn(r"if \(res\[0\]!=0\) res\[0\]", "r", body)
    if stores != sizes[2] or "arg[" in body:
        raise BuildError("CasADi's code has another layout than expected")
    return _FRAME.format(*sizes, re.sub(r"\b(a\d+)=(.*);", _assignment, body))


def _assignment(match: re.Match[str]) -> str:
    target, formula = match.groups()
    operands = dict.fromkeys(re.findall(r"\b[ax]\d+", formula))
    if not operands:
        return f"{target}={formula}-zero;"
    if not re.search(r"[?<>!&|=]|\w\(", formula):
        return match[0]
    # Copies, since a variable that is indexed can no longer live in a register.
    copies, lane = "".join(f",_{name}={name}" for name in operands), re.sub(r"\b(a\d+)", r"_\1[i]", formula)
    return f"{{casadi_real t{copies}; EACH t[i]={lane}; {target}=t;}}"
