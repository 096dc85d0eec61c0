"""What a column's heading suggests that it holds. The words are English and German."""

import re
from contextlib import suppress

from adm1opt.core.species import STATES
from adm1opt.plant import units
from adm1opt.plant.sheets import plain

# In each table the first match counts.
_QUANTITIES = {
    "temperature": r"\w*temp\w*|deg ?[cf]",
    "FOS_TAC": r"fos ?tac|vfa ?(ta|alk)",
    "pH": r"ph( ?wert)?",
    "CH4": r"ch4|methan\w*",
    "CO2": r"co2|kohlendioxid|carbon dioxide",
    "Q_gas": r"\w*gas(flow|menge|produktion|z\w+hler)?",
    "acetate": r"acet(ate|ic)|essigs\w+",
    "propionate": r"propion\w*",
    "VFA": r"t?vfas?|fos|ffs|volatile (fatty )?acids",
    "TAC": r"tac|alk\w*",
    "NH4_N": r"nh4n?|tan|ammoni\w+",
    "VS": r"vs|ots|otm|volatile solids",
    "TS": r"ts|tm|dm|total solids|dry matter|trocken\w+",
}
_SUBSTRATES = {
    "corn_cob_mix": r"ccm|corn cob",
    "maize_silage_milk_ripeness": r"maize|mais\w*|corn",
    "grass_silage": r"gras\w*",
    "green_rye_silage": r"rye|\w*roggen\w*",
    "wheat_whole_plant_silage": r"wheat|weizen\w*",
    "cereal_gps_silage": r"cereals?|gps|getreide\w*",
    "swine_manure": r"pigs?|swine|schwein\w*",
    "chicken_manure_dry": r"chicken|poultry|litter|htk|h(ü|ue)hner\w*|gefl\w+",
    "cattle_manure": r"slurry|\w*g(ü|ue)lle",
    "cattle_manure_solid": r"manure|\w*mist",
    "onion_waste": r"onions?|zwiebel\w*",
    "lime": r"lime|kalk\w*",
    "sodium_bicarbonate": r"\w*bi[ck]arbonat\w*|nahco3|natron",
    "water": r"water|wasser",
}
_NOT_OURS = (
    r"h2s|o2|pressure|\w*druck|level|f(ü|ue)llstand|storage|stock|\w*speicher|\w*lager\w*|flare|fackel|influent|natural|"
    r"erdgas|ambient|outside|outdoor|aussen\w*|heat\w*|heiz\w*|\w+lauf\w*|gas ?temp\w*"
)
_TIME = r"\w*time\w*|date|\w*zeit\w*|datum|day|tag"
_SUFFIXES = {"mgl": "mg/L", "gl": "g/L", "percent": "%", "pct": "%", "m3h": "m3/h", "m3d": "m3/d", "td": "t/d"}
_SUFFIXES |= {"degf": "°F", "degc": "°C", **{unit: unit for unit in ("gal", "kg", "t", "m3", "mgd", "cfm", "scfm")}}


def quantity_in(heading: str) -> str | None:
    return next((name for name in STATES if plain(name) == plain(heading)), None) or _first(_QUANTITIES, heading)


def substrate_in(heading: str) -> str | None:
    return _first(_SUBSTRATES, heading)


def is_foreign(heading: str) -> bool:
    """Whether it is of something that the model has no use for."""
    return bool(_first({"foreign": _NOT_OURS}, heading))


def is_time(heading: str) -> bool:
    return bool(_first({"time": _TIME}, heading))


def split_unit(heading: str) -> tuple[str, str]:
    """A heading without its unit, and that unit if it has one in brackets or as its last word."""
    if found := re.fullmatch(r"(.*\S)\s*[\[(]([^\[(]*)[\])]", heading):
        return found[1], found[2].strip()
    words, last = heading[: (cut := max(heading.rfind("_"), heading.rfind(" "), 0))].strip(), heading[cut + 1 :]
    unit = _SUFFIXES.get(last.casefold(), last if re.search("[/%°]", last) else "")
    return (words, unit) if words and unit else (heading, "")


def suits(unit: str, *targets: str) -> bool:
    with suppress(ValueError):
        return bool(unit) and any(units.factor(unit, target) for target in targets)
    return False


def _first(table: dict[str, str], heading: str) -> str | None:
    words = re.sub(r"\W+", " ", plain(heading))
    return next((name for name, pattern in table.items() if re.search(rf"\b(?:{pattern})\b", words)), None)
