"""The 41 states of ADM1da and its outputs: their names, contents, units and meanings."""

from adm1opt.dae.names import get_local_name, get_unit_name

POLYMERS = ("ch", "pr", "li")  # carbohydrate, protein and lipid
GROUPS = ("su", "aa", "fa", "c4", "pro", "ac", "h2")  # of microbes, each named for its substrate

DISSOLVED = ("S_su", "S_aa", "S_fa", "S_va", "S_bu", "S_pro", "S_ac", "S_h2", "S_ch4", "S_IC", "S_IN", "S_I")
# Each polymer has a slowly and a fast disintegrating pool, which both feed a hydrolysable one.
POOLS = {polymer: (f"X_PS_{polymer}", f"X_PF_{polymer}", f"X_S_{polymer}") for polymer in POLYMERS}
PARTICULATE = (*(POOLS[polymer][stage] for stage in range(3) for polymer in POLYMERS), "X_I")
BIOMASS = tuple(f"X_{group}" for group in GROUPS)
STRONG_IONS = ("S_cat", "S_an")
# The conjugate base in each total.
BASE_OF = {
    "S_va": "S_va_ion",
    "S_bu": "S_bu_ion",
    "S_pro": "S_pro_ion",
    "S_ac": "S_ac_ion",
    "S_IC": "S_hco3",
    "S_IN": "S_nh3",
}
GASES = ("p_h2", "p_ch4", "p_co2")
PRESSURES = (*GASES, "p_total")
GAS_FLOWS = ("Q_gas", "Q_ch4", "Q_co2")

TOTALS = (*DISSOLVED, *PARTICULATE, *BIOMASS, *STRONG_IONS)
LIQUID = (*TOTALS, *BASE_OF.values())
STATES = (*LIQUID, *PRESSURES)
# Further states that a tank may have. They only pass through it: the feeds' ash, and their volatile solids as fed.
TRACERS = ("ash", "VS_fed")
OUTPUTS = (*GAS_FLOWS, "pH", "TS", "VFA", "TAC", "FOS_TAC")  # those that every result table has
REPORTED = (*STATES, *OUTPUTS)
TITRATOR_OUTPUTS = ("FOS", "FOS_TAC_titrated")  # those that a plant with such a sensor has besides

# The states by the stage of digestion that they belong to. The conjugate bases are only in `STATES_BY_BLOCK`.
BLOCKS = {
    "disintegration": tuple(pool for pools in POOLS.values() for pool in pools[:2]),
    "hydrolysis": tuple(pools[2] for pools in POOLS.values()),
    "acidogenesis": ("S_su", "S_aa", "X_su", "X_aa"),
    "acetogenesis": ("S_fa", "S_va", "S_bu", "S_pro", "X_fa", "X_c4", "X_pro"),
    "methanogenesis": ("S_ac", "S_h2", "S_ch4", "X_ac", "X_h2", *PRESSURES),
    "charge_balance": ("S_IC", "S_IN", *STRONG_IONS),
    "inerts": ("S_I", "X_I"),
}
STATES_BY_BLOCK = BLOCKS | {"charge_balance": (*BLOCKS["charge_balance"], *BASE_OF.values())}

ACIDS = {"S_va": 208.0, "S_bu": 160.0, "S_pro": 112.0, "S_ac": 64.0}  # kg COD per kmol
# The states that are measured in kg COD/m³, without the acid ions, which their totals include.
ORGANIC = tuple(name for name in TOTALS if name not in ("S_IC", "S_IN", *STRONG_IONS))
IN_COD = (*ORGANIC, *(BASE_OF[acid] for acid in ACIDS))

# The contents in kmol per kg COD. A state that is not named has none.
CARBON = {
    **{"S_su": 0.0313, "S_aa": 0.03, "S_fa": 0.0217, "S_va": 0.024, "S_bu": 0.025, "S_pro": 0.0268},
    **{"S_ac": 0.0313, "S_ch4": 0.0156, "S_I": 0.03, "X_I": 0.03},
    **dict.fromkeys(POOLS["ch"], 0.0313),
    **dict.fromkeys(POOLS["pr"], 0.0306),
    **dict.fromkeys(POOLS["li"], 0.022),
    **dict.fromkeys(BIOMASS, 0.030381),
}
NITROGEN = {
    **{"S_aa": 0.0076, "S_I": 0.06 / 14, "X_I": 0.06 / 14},
    **dict.fromkeys(POOLS["pr"], 0.0076),
    **dict.fromkeys(BIOMASS, 0.005353),
}

# The states, outputs and parameters in plain words.
_SUBSTRATES = {
    **{"su": "sugar", "aa": "amino acid", "fa": "fatty acid", "va": "valerate", "bu": "butyrate"},
    **{"c4": "butyrate and valerate", "pro": "propionate", "ac": "acetate", "h2": "hydrogen"},
}
_POLYMERS = {"ch": "carbohydrate", "pr": "protein", "li": "lipid"}
_POOLS = {"PS": "slow", "PF": "fast", "S": "hydrolysable"}
_CONSTANTS = {"k_m": "uptake rate", "K_S": "half-saturation", "k_dec": "degraders' decay", "Y": "degraders' yield"}
_MEANINGS = {
    **{f"S_{key}": word for key, word in _SUBSTRATES.items()},
    **{base: f"{_SUBSTRATES.get(pair[2:])} ion" for pair, base in BASE_OF.items()},
    **{f"X_{key}": f"{word} degraders" for key, word in _SUBSTRATES.items()},
    **{f"X_{pool}_{key}": f"{pace} {word}" for pool, pace in _POOLS.items() for key, word in _POLYMERS.items()},
    **{f"{k}_{key}": f"{word} {what}" for k, what in _CONSTANTS.items() for key, word in _SUBSTRATES.items()},
    **{f"k_dis_{pool}": f"{pace} disintegration" for pool, pace in _POOLS.items()},
    **{f"k_hyd_{key}": f"{word} hydrolysis" for key, word in _POLYMERS.items()},
    **{"S_ch4": "dissolved methane", "S_h2": "dissolved hydrogen", "S_I": "dissolved inerts", "X_I": "solid inerts"},
    **{"S_IC": "inorganic carbon", "S_IN": "inorganic nitrogen", "S_hco3": "bicarbonate", "S_nh3": "free ammonia"},
    **{"S_cat": "cations", "S_an": "anions", "p_total": "total pressure", "p_h2": "hydrogen pressure"},
    **{"p_ch4": "methane pressure", "p_co2": "CO₂ pressure", "Q_gas": "biogas", "Q_ch4": "methane flow"},
    **{"Q_co2": "CO₂ flow", "TS": "total solids", "VFA": "volatile acids", "TAC": "alkalinity", "FOS_TAC": "FOS/TAC"},
    **{"FOS": "titrated FOS", "FOS_TAC_titrated": "titrated FOS/TAC"},
    **{"store_level": "gas store's level", "store_CH4": "methane in the store", "V_liquid": "liquid volume"},
    **{"store_temperature_c": "gas store's temperature", "Q_engines": "gas to the engines"},
    **{"Q_flared": "gas flared", "Q_vented": "gas let off unlogged", "Q_ch4_residual": "methane potential leaving"},
}


def get_plain_name(name: str) -> str:
    """Return a state, output or parameter in plain words, or its name if there are none."""
    if (words := _MEANINGS.get(get_local_name(name))) is None:
        return name
    return f"{words} in {tank}" if (tank := get_unit_name(name)) else words


def explain_name(name: str) -> str:
    """Return a name as a sentence would give it, such as "acetate (S_ac)"."""
    return name if get_plain_name(name) == name else f"{get_plain_name(name)} ({name})"
