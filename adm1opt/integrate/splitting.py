"""Split CasADi's straight-line C code into several functions.

A compiler's time and memory grow faster than a function's length, and a step of a plant with many tanks has hundreds of
thousands of statements. In parts of a fixed length they grow in proportion. The arithmetic stays the same.
"""

import re
from collections.abc import Callable

_PART = 1500  # statements
_VARIABLE = re.compile(r"\ba(\d+)\b")


def find_statements(code: str) -> list[str]:
    """Return the statements of the one function in CasADi's code, without its declarations."""
    body = code.partition("int mem) {\n")[2].partition("return 0;")[0]
    return [line.strip() for line in body.splitlines() if line.strip() and not line.lstrip().startswith("casadi_real ")]


def split_statements(
    statements: list[str], parameters: str, arguments: str, rewrite: Callable[[str], str] = str
) -> tuple[str, str]:
    """Return the C functions that do some statements, and the code that calls them in turn.

    The statements assign to the variables `a0`, `a1` and so on. An array hands on those that a later part reads.

    Args:
        parameters, arguments: what else each function declares, and is given.
        rewrite: gives the text of a statement.
    """
    functions = []
    needed: set[str] = set()  # The variables that the parts after the present one read before they assign them.
    firsts = range(0, len(statements), _PART)
    for first in reversed(firsts):
        lines = []
        known: set[str] = set()
        read: set[str] = set()
        last_assigned = {}
        for statement in statements[first : first + _PART]:
            target = _VARIABLE.match(statement)
            for name in _VARIABLE.findall(statement, target.end() if target else 0):
                if name not in known:
                    lines.append(f"a{name}=kept[{int(name)}];")
                    known.add(name)
                    read.add(name)
            lines.append(rewrite(statement))
            if target:
                known.add(target[1])
                last_assigned[target[1]] = len(lines) - 1
        for name in needed & last_assigned.keys():
            lines[last_assigned[name]] += f" kept[{int(name)}]=a{name};"
        needed = (needed - last_assigned.keys()) | read
        declared = "".join(f"casadi_real a{name};" for name in sorted(known, key=int))
        header = f"__attribute__((noinline)) static void part{first}(casadi_real *restrict kept, {parameters})"
        functions.append("\n".join([f"{header} {{", declared, *lines, "}"]))
    size = max((int(name) for statement in statements for name in _VARIABLE.findall(statement)), default=0) + 1
    calls = "".join(f" part{first}(kept, {arguments});" for first in firsts)
    return "\n".join(reversed(functions)), f"casadi_real kept[{size}];{calls}"


def split_function(code: str) -> str:
    """Return CasADi's code with its one function split, or as it is if it is not laid out as expected."""
    found = re.search(r"(static int casadi_f0\(.*int mem\) \{\n)(?s:.*?)(  return 0;)", code)
    if not found or "casadi_f1" in code or not all(line.endswith(";") for line in find_statements(code)):
        return code
    functions, calls = split_statements(find_statements(code), "const casadi_real **arg, casadi_real **res", "arg, res")
    return f"{code[: found.start()]}{functions}\n{found[1]}{calls}\n{code[found.start(2) :]}"
