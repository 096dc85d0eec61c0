"""The values of a plant file that can be estimated: their names, their places in the file, and which are unknown."""

from adm1opt.adm1da.feedstock import degradable_content
from adm1opt.adm1da.parameters import DEFAULTS, KINETICS
from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.adm1da.species import TITRATOR_OUTPUTS
from adm1opt.dae.names import qualify
from adm1opt.plant.tables import PlantTables

KeyPath = tuple[str, ...]  # The keys that lead through a plant file to a value.

# Tanks share these unless their tables differ. The first two act on the feeds.
_FEED_TANK_KEYS = ("buffer", "inerts")
_SHARED_KEYS = (*_FEED_TANK_KEYS, "ammonia_tolerance")
# A tank's values that can be estimated, each with its key.
TANK_KEYS = {
    **{name: name for name in _SHARED_KEYS},
    **{"working_volume": "liquid_volume_m3", "working_temperature": "temperature_c"},
}
_FEED_KEYS = ("strength", "nitrogen", "speed")


def find_value_name(plant: PlantTables, tank: str, name: str) -> str:
    """Return the estimable value that gives a tank one of the model's parameters, or one of the `TANK_KEYS`.

    That is the shared one, unless the tank's table or `[estimate]` gives the tank its own.
    """
    if not tank:
        return name
    individual = qualify(tank, name)
    if name in DEFAULTS:
        is_shared = name not in plant.tanks[tank].parameters
    else:
        is_shared = name in _SHARED_KEYS and len({getattr(other, name) for other in plant.tanks.values()}) == 1
    mentioned = (*(plant.estimate.parameters or ()), *plant.estimate.std, *list_drifts(plant))
    return name if is_shared and individual not in mentioned else individual


def list_paths(plant: PlantTables) -> dict[str, list[KeyPath]]:
    """Return where each estimable value stands. One that tanks share stands in the table of each."""
    paths: dict[str, list[KeyPath]] = {name: [("parameters", name)] for name in DEFAULTS}
    for tank in plant.all_tanks:
        table = ("tanks", tank) if tank else ("digester",)
        for name, key in TANK_KEYS.items():
            paths[qualify(tank, name)] = [(*table, key)]
            if tank and find_value_name(plant, tank, name) == name:
                paths.setdefault(name, []).append((*table, key))
        if tank:
            paths |= {qualify(tank, name): [(*table, "parameters", name)] for name in DEFAULTS}
    keys = {
        **{"feeds": (*_FEED_KEYS, "level"), "streams": ("level", "solids_removed")},
        **{"engines": ("level", "efficiency"), "flares": ("level",), "sensors": ("gain", "offset")},
    }
    for kind, names in keys.items():
        paths |= {f"{entry}.{key}": [(kind, entry, key)] for entry in getattr(plant, kind) for key in names}
    return paths | ({"store_capacity": [("gas_store", "capacity_m3")]} if plant.gas_store else {})


def list_drifts(plant: PlantTables) -> dict[str, float]:
    """Return the σ after one day of each random walk that the file states, by the name of the value that drifts."""
    drifts = {f"{name}.strength": feed.drift for name, feed in plant.feeds.items()}
    drifts |= {qualify(name, "buffer"): tank.buffer_drift for name, tank in plant.all_tanks.items()}
    return {name: drift for name, drift in drifts.items() if drift}


def list_doubted(plant: PlantTables) -> tuple[str, ...]:
    """Return the values that the file itself puts in doubt.

    They are those that it lists or else the kinetics, those that drift, the levels of what is not logged, the offsets
    of titrators and the efficiencies of engines.
    """
    kinetics = (find_value_name(plant, tank, name) for tank in plant.all_tanks for name in KINETICS)
    listed = kinetics if plant.estimate.parameters is None else plant.estimate.parameters
    levels = (f"{name}.level" for name, rate in plant.rates.items() if not rate.logged)
    offsets = (f"{name}.offset" for name, sensor in plant.sensors.items() if sensor.measures in TITRATOR_OUTPUTS)
    efficiencies = (f"{name}.efficiency" for name in plant.engines)
    return tuple(dict.fromkeys((*listed, *levels, *list_drifts(plant), *offsets, *efficiencies)))


def list_default_unknowns(plant: PlantTables) -> list[str]:
    """Return the values of each tank and of each feed that is no additive, calibrations, and the store's size."""
    of_tanks = [
        find_value_name(plant, tank, name)
        for tank, section in plant.all_tanks.items()
        for name in TANK_KEYS
        if not (name == "working_temperature" and section.logged_temperature)
        and (name not in _FEED_TANK_KEYS or plant.list_feeds(tank))
    ]
    substrates = [name for name, feed in plant.feeds.items() if degradable_content(feed.inlet)]
    calibrations = [
        f"{name}.{'gain' if sensor.rel_std or QUANTITIES[sensor.measures].wet_chemistry else 'offset'}"
        for name, sensor in plant.sensors.items()
        if sensor.measures not in TITRATOR_OUTPUTS
    ]
    of_feeds = (f"{name}.{key}" for name in substrates for key in _FEED_KEYS)
    return [*of_tanks, *of_feeds, *calibrations, *(["store_capacity"] if plant.gas_store else [])]
