"""The drawing of a plant with which a page opens: where its tanks and pipes go, and what is written on them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pandas as pd

from adm1opt.dae.names import qualify
from adm1opt.digester.condition import HealthSummary, find_ratio
from adm1opt.plant.plant import Plant
from adm1opt.plant.tables import DIGESTER, STORE_LEVEL
from adm1opt.reports.pages import format_number

Point = tuple[int, int]

# All lengths are in the drawing's own units, which are about pixels.
TANK_WIDTH = 176
TANK_HEIGHT = 112
_COLUMN = 256
_ROW = 136
_LEFT = 84
_GAS_LINE = 44
_TOP = 84
_LANE = 24  # Each pumped stream has a lane of this height below the tanks.
_GAS_USE_WIDTH = 360
_MAX_LETTERS = 18
_GRADE_WORDS = {"good": "not overloaded", "watch": "needs watching", "bad": "overloaded"}


class TankBox(NamedTuple):
    """A tank: the corner at its top left, its grade ("" if it has none), its name and the lines below that."""

    corner: Point
    grade: str
    name: str
    lines: list[str]


class Pipe(NamedTuple):
    """A line through some points, of the `kind` "liquid", "pumped" or "gas", whose `label` begins `at` a point."""

    kind: str
    points: list[Point]
    label: str = ""
    at: Point = (0, 0)


class PlantDrawing(NamedTuple):
    """A plant's drawing. At `gas_end` a `store` may stand, and after that the `gas_lines` are written."""

    size: Point
    tanks: list[TankBox]
    pipes: list[Pipe]
    gas_end: Point
    store: str | None
    gas_lines: list[str]
    tank_size: Point = (TANK_WIDTH, TANK_HEIGHT)


def draw_plant(
    plant: Plant, table: pd.DataFrame, healths: Mapping[str, HealthSummary], methane: pd.DataFrame
) -> PlantDrawing:
    """Lay a plant out from left to right, with each tank as it is in a result's last row.

    Args:
        healths: the condition of each tank that has one.
        methane: from `tabulate_methane`.
    """
    row = table.iloc[-1]
    corners = _place_tanks(plant)
    right = max(x for x, _ in corners.values()) + TANK_WIDTH
    bottom = max(y for _, y in corners.values()) + TANK_HEIGHT
    risers = [_draw_riser(corner, corners.values()) for corner in corners.values()]
    joints = [riser.points[-1] for riser in risers]
    gas_end = max(joints)[0] + 30, _GAS_LINE
    pipes = [*risers, Pipe("gas", [min(joints), gas_end])]
    tanks = []
    for (name, (x, y)), share in zip(corners.items(), methane["share"], strict=False):
        health = healths.get(name)
        ratio = find_ratio(plant, name, row)
        lines = [
            _GRADE_WORDS[health.grade] if health else "hydrolysis stage",
            f"FOS/TAC {row[ratio]:.2f}, pH {row[qualify(name, 'pH')]:.2f}",
            f"{share:.0%} of the methane",
        ]
        if (volume := qualify(name, "V_liquid")) in row:
            lines.append(f"holds {format_number(row[volume])} m³")
        tanks.append(TankBox((x, y), health.grade if health else "", _shorten(name or DIGESTER), lines))
        if plant.list_feeds(name):
            pipes.append(Pipe("liquid", [(x - 50, y + 24), (x, y + 24)], "feed", (x - 48, y + 17)))
    pipes += [
        _draw_overflow(corners[source], None if target is None else corners[target])
        for source, target in plant.topology.overflows
    ]
    for lane, pump in enumerate(plant.topology.pumps, 1):
        label = _shorten(pump.name) + (", through a separator" if plant.streams[pump.name].solids_removed else "")
        ends = corners[pump.source], None if pump.target is None else corners[pump.target]
        pipes.append(_draw_pump(*ends, lane, bottom + lane * _LANE, label))

    store = None
    if plant.gas_store:
        store = f"{min(max(row[STORE_LEVEL], 0), 100):.0f}% full" if STORE_LEVEL in row else "store"
    gas_lines = [f"methane {format_number(row['Q_ch4'])} m³/d"]
    if consumers := [*plant.engines, *plant.flares]:
        gas_lines.append(f"to {', '.join(map(_shorten, consumers[:2]))}{' and more' if consumers[2:] else ''}")
    size = max(right + 90, gas_end[0] + _GAS_USE_WIDTH), bottom + _LANE * len(plant.streams) + 14
    return PlantDrawing(size, tanks, pipes, gas_end, store, gas_lines)


def _place_tanks(plant: Plant) -> dict[str, Point]:
    """Return each tank's corner. It stands a column to the right of those that it gets its liquid from."""
    topology = plant.topology
    columns = {tank: 0 for tank in topology.tanks if plant.list_feeds(tank)}
    for _ in topology.tanks:
        for source, target in topology.overflows:
            if source in columns and target is not None:
                columns[target] = max(columns.get(target, 0), columns[source] + 1)
        for pump in topology.pumps:
            if pump.source in columns and pump.target is not None:
                columns.setdefault(pump.target, columns[pump.source] + 1)
    stacks = {tank: [other for other in topology.tanks if columns[other] == columns[tank]] for tank in topology.tanks}
    rows = max(map(len, stacks.values()))
    return {
        tank: (_LEFT + _COLUMN * columns[tank], _TOP + _ROW * (2 * stack.index(tank) + rows - len(stack)) // 2)
        for tank, stack in stacks.items()
    }


def _draw_riser(tank: Point, corners: Iterable[Point]) -> Pipe:
    """Lead a tank's gas up to the gas line, around any tanks that stand above it."""
    x, y = tank
    middle, beside = x + TANK_WIDTH // 2, x + TANK_WIDTH + 14
    if any(other[0] == x and other[1] < y for other in corners):
        return Pipe("gas", [(middle, y), (middle, y - 12), (beside, y - 12), (beside, _GAS_LINE)])
    return Pipe("gas", [(middle, y), (middle, _GAS_LINE)])


def _draw_overflow(source: Point, target: Point | None) -> Pipe:
    x, y = source[0] + TANK_WIDTH, source[1] + TANK_HEIGHT // 2
    if target is None:
        return Pipe("liquid", [(x, y), (x + 36, y)], "out", (x + 8, y - 7))
    middle, height = target[0] - 44, target[1] + TANK_HEIGHT // 2
    return Pipe("liquid", [(x, y), (middle, y), (middle, height), (target[0], height)])


def _draw_pump(source: Point, target: Point | None, lane: int, depth: int, label: str) -> Pipe:
    """Lead a stream down beside its tank, along its lane, and up beside the other."""

    def branch(corner: Point, height: int, gap: int) -> list[Point]:
        x, y = corner[0], corner[1] + TANK_HEIGHT - height - 3 * (lane % 4)
        return [(x, y), (x - gap - 4 * (lane % 4), y), (x - gap - 4 * (lane % 4), depth)]

    points = branch(source, 6, 6)
    points += branch(target, 22, 20)[::-1] if target else [(source[0] + TANK_WIDTH + 36, depth)]
    return Pipe("pumped", points, label, (min(points[2][0], points[3][0]) + 22, depth - 5))


def _shorten(name: str) -> str:
    return name if len(name) <= _MAX_LETTERS else f"{name[: _MAX_LETTERS - 1]}…"
