"""Rewrite CasADi's C code for one row so that it runs on several rows at once, one in each lane of a vector register.

That code is a list of assignments to variables of the type `casadi_real`. With a vector type in its place, arithmetic
needs no change. Any other operation is applied lane by lane, so each row gets exactly the scalar code's result.
"""

import re
from functools import partial

from adm1opt.integrate.build_cache import BuildError, simd_extensions
from adm1opt.integrate.splitting import find_statements, split_statements

VERSION = "3"  # Raise it whenever the generated code changes, so that cached libraries are built anew.

# For each instruction set, widest first: NumPy's names for it, and its compiler flags. LANES counts doubles.
_INSTRUCTION_SETS = (
    ({"AVX512F", "X86_V4"}, ("-DLANES=8", "-mavx512f")),
    ({"AVX2", "X86_V3"}, ("-DLANES=4", "-mavx2")),
)
# Without the last, gcc calls exp with the vector registers' upper halves in use, which can triple a step's time.
_COMMON_FLAGS = ("-fopenmp-simd", "-fno-trapping-math", "-fno-math-errno", "-fexpensive-optimizations")
# The fields are the sizes of the two arguments and the result, the calls, and the functions that they call. COPY moves
# rows into and out of the lanes; where the rows run out, it repeats the last one.
_TEMPLATE = """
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
#define zero (casadi_real){{0}}
{4}
void run(ptrdiff_t rows, const double *first_in, const double *second_in, double *out) {{
  casadi_real x0[{0} + 1], x1[{1} + 1], r[{2} + 1];
  for (ptrdiff_t first = 0; first < rows; first += LANES) {{
    COPY({0}, x0[k][i], first_in[row * {0} + k]) COPY({1}, x1[k][i], second_in[row * {1} + k])
    {3}
    COPY({2}, out[row * {2} + k], r[k][i])
  }}
}}
"""


def choose_flags() -> tuple[str, ...]:
    """Return the compiler flags for the widest vectors that this processor has."""
    widest = next((flags for names, flags in _INSTRUCTION_SETS if names & simd_extensions()), ("-DLANES=2",))
    return (*widest, *_COMMON_FLAGS)


def vectorise(code: str, sizes: tuple[int, int, int]) -> str:
    """Return the C code of a function `run` over rows.

    Args:
        code: CasADi's code of a function with two arguments and one result.
        sizes: The lengths of those three.

    Raises:
        BuildError: The code is not laid out as expected, as may happen with another version of CasADi.
    """
    body = re.sub(r"arg\[(\d)\]\? arg\[\d\]\[(\d+)\] : 0", r"x\1[\2]", "\n".join(find_statements(code)))
    body, stores = re.subn(r"if \(res\[0\]!=0\) res\[0\]", "r", body)
    if stores != sizes[2] or "arg[" in body:
        raise BuildError("CasADi's code has another layout than expected")
    parameters = "const casadi_real *restrict x0, const casadi_real *restrict x1, casadi_real *restrict r"
    rewrite = partial(re.compile(r"\b(a\d+)=(.*);").sub, _vectorise_assignment)
    functions, calls = split_statements(body.splitlines(), parameters, "x0, x1, r", rewrite)
    return _TEMPLATE.format(*sizes, calls, functions)


def _vectorise_assignment(match: re.Match[str]) -> str:
    """Rewrite one statement `target=formula;` for vectors."""
    target, formula = match.groups()
    operands = dict.fromkeys(re.findall(r"\b[ax]\d+", formula))
    if not operands:  # Subtracting a vector of zeros copies a constant into every lane.
        return f"{target}={formula}-zero;"
    if not re.search(r"[?<>!&|=]|\w\(", formula):  # It has no comparison, branch or call.
        return match[0]
    # The loop over lanes works on copies, since a variable that is indexed can no longer live in a register.
    copies = "".join(f",_{name}={name}" for name in operands)
    one_lane = re.sub(r"\b(a\d+)", r"_\1[i]", formula)
    return f"{{casadi_real t{copies}; EACH t[i]={one_lane}; {target}=t;}}"
