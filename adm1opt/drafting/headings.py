"""What a column's heading suggests that it holds. The words are English and German, with umlauts spelled out."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Self

from adm1opt.adm1da.species import UNITS
from adm1opt.schema import units
from adm1opt.schema.substrates import library

PLAIN_LETTERS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "Ä": "Ae", "Ö": "Oe", "Ü": "Ue", "ß": "ss"})
TEMPERATURE = "temperature"

# In each table the first match counts. A pattern matches whole words.
_DIGESTER = r"\w*(?:digester|fermenter|rea[ck]tor|faulturm|faulbehaelter|faulschlamm)\w*?|dig|ferm|ad|fb|ft"
_ACIDS = r"t?vf?as?|ffs|(volatile |organic )?(fatty )?acids|(fett|gesamt)?saeuren"
_ALKALINITY = r"tac|tic|ta|alk|alkalinit\w+|(saeure|puffer)kapazitaet"
_QUANTITIES = {
    TEMPERATURE: rf"\w*temp(eratur\w*)?|^t$|^t ({_DIGESTER})( ?\d)?$|^({_DIGESTER}) ?\d? t$",
    "FOS_TAC_titrated": r"fos ?(to |zu )?tac|voa ?tic",
    "FOS_TAC": rf"({_ACIDS}) ?(to )?({_ALKALINITY})",
    "pH": r"ph( ?wert|\d)?",
    "CH4": r"ch4|(bio)?methan(?!ol)\w*",
    "CO2": r"co2|kohlen(stoff)?dioxid|carbon dioxide",
    "Q_gas": r"\w*gas(flow|menge|mengen|produktion|zaehler\w*|volumen\w*|durchfluss|ertrag|erzeugung)?",
    "FOS": r"fos|voa",
    "VFA": rf"essigsaeure ?aequivalent\w*|(hac|acetic acid) (eq\w*|aeq\w*)|{_ACIDS}",
    "acetate": r"acet(ate?|ic( acid)?)|essigsaeure|hac",
    "propionate": r"propion\w*( acid)?|hpr",
    "TAC": _ALKALINITY,
    "NH4_N": r"nh4 ?n?|nh3 ?n|tan|ammoni\w+( n| nitrogen| stickstoff)?",
    "VS": r"t?vs|o ?t[smr]|odm|volatile solids|organic dry matter|organische trocken\w+",
    "TS": r"ts|tm|tr|dm|ds|(total|dry) solids|dry matter|trocken(substanz|masse|rueckstand)\w*",
}
_SUBSTRATES = {
    "corn_cob_mix": r"ccm|corn cob\w*|lks|lieschkolben\w*",
    "maize_straw": r"(maize|corn) (straw|stover)|maisstroh\w*",
    "maize_grain": r"(maize|corn) (grain|meal)|grain maize|koernermais|feuchtmais|mais(korn|koerner|schrot)",
    "cereal_stillage": r"stillage|distillers?|\w*schlempe",
    "brewers_grains": r"brewers?|spent grains?|draff|\w*treber",
    "rice_bran": r"rice ?bran|reiskleie",
    "wheat_bran": r"bran|\w*kleie",
    "maize_silage_milk_ripeness": r"maize|(silo)?mais\w*|corn(?! gluten)",
    "clover_grass_silage": r"clover|klee\w*",
    "alfalfa_silage": r"alfalfa|lucerne|luzerne\w*",
    "sorghum_silage": r"sorghum|sudan\w*|\w*hirse\w*",
    "sunflower_silage": r"sunflowers?|sonnenblume\w*",
    "cup_plant_silage": r"cup plant|silphi\w+",
    "grass_silage": r"\w*gras(s|silage|ssilage|schnitt)?|anwelksilage",
    "horse_manure": r"horses?|pferde\w*",
    "sheep_manure": r"sheep|goats?|schaf\w*|ziegen\w*",
    "swine_manure_solid": r"(pig|swine) (fym|muck|dung)|solid (pig|swine)|schweine(fest)?mist",
    "swine_manure": r"pigs?|swine|hogs?|schwein\w*|sauen\w*",
    "turkey_litter": r"turkeys?|puten\w*",
    "broiler_litter": r"broilers?|haehnchen\w*",
    "layer_manure": r"layers?|hens?|legehennen\w*",
    "chicken_manure_dry": r"chickens?|litter|htk|huehner\w*",
    "poultry_manure": r"poultry|gefluegel\w*",
    "cattle_manure": r"(?<!waste )(?<!lime )slurry|liquid manure|\w*guelle\w*",
    "cattle_manure_solid": r"manure|fym|muck|dung|\w*mist",
    "cereal_straw": r"straw|\w*stroh",
    "wheat_whole_plant_silage": r"(wheat|weizen) ?(gps|silage|whole ?crop)|whole ?crop wheat",
    "green_rye_silage": r"(?<!crop )rye(?! grain| whole)|(gruen)?roggen(silage)?(?! gps| ganz| schrot)",
    "cereal_gps_silage": (
        r"whole ?(crop|plant)|\w*gps|ganzpflanze\w*|(triticale|cereal|barley) silage|cereals?(?! grain)"
    ),
    "cereal_grain": r"grains?|wheat|barley|triticale|weizen\w*|gerste\w*|getreide\w*|roggen\w+|schrot",
    "sugar_beet_pulp": r"beet pulp|\w*schnitzel",
    "sugar_beet_leaves": r"beet (leaves|tops)|\w*ruebenblatt\w*",
    "molasses": r"molasses|\w*melasse",
    "fodder_beet": r"(fodder|energy) ?beets?|futterruebe\w*",
    "sugar_beet": r"(sugar)?beets?|\w*rueben?(mus|brei|silage)?",
    "potato_peels": r"potato (peel\w*|waste|pulp)|kartoffel(schalen|puelpe)",
    "potatoes": r"potato(es)?|kartoffel\w*",
    "onion_waste": r"onions?|zwiebel\w*",
    "whey_concentrated": r"lactose|permeate?|whey concentrate|concentrated whey|molke\w*konzentrat",
    "whey": r"whey|\w*molke",
    "waste_milk": r"milk|milch",
    "grape_pomace": r"grapes?|(trauben|wein)trester",
    "apple_pomace": r"apples?|pomace|\w*trester",
    "rapeseed_cake": r"rape(seed)? ?(cake|meal)|raps(kuchen|schrot)",
    "stale_bread": r"bread|bakery|\w*brot",
    "crude_glycerol": r"\w*gly[cz]er(ol|ine?)",
    "vegetable_waste": r"veg|vegetables?(?! oil)|gemuese\w*",
    "food_waste": r"food\w*|(kitchen|catering) waste|speise(reste?|abf\w+)|lebensmittel\w*",
    "green_waste": r"(green|garden|yard) waste|gruen(schnitt|gut)",
    "rumen_contents": r"rumen|paunch|pansen\w*",
    "used_cooking_oil": r"(cooking|frying|vegetable) oil|uco|(alt|frittier|speise)(fett|oel)e?",
    "flotation_fat": r"daf|flotat\w*",
    "grease_trap_waste": r"grease|fog|fats?|fette?|fettabscheider\w*",
    "primary_sludge": r"primary sludge|t?ps|primaerschlamm",
    "activated_sludge": r"(activated|secondary|excess|surplus) sludge|t?was|sas|ue?ss|ueberschuss ?schlamm",
    "sewage_sludge": r"(sewage|raw|mixed) sludge|(klaer|roh|misch)schlamm",
    "lime": r"lime|(loesch)?kalk(hydrat)?",
    "sodium_bicarbonate": r"\w*bi[ck]arbonat\w*|nahco3|natron",
    "sodium_carbonate": r"soda ash|na2co3",
    "sodium_hydroxide": r"naoh|caustic",
    "water": r"water|(frisch|regen|brauch)?wasser",
}
# Why a column is not the digester's own reading or feed, by the words that say so.
INFLOW, OTHER_TANK = "it seems to be of a feed or the inflow", "it seems to be another tank's"
STOCK = "it seems to be a stock or a delivery"
_ELSEWHERE = {
    "it seems to be a setting, a limit or a computed value": (
        r"soll\w*|\w+soll(wert)?|set ?point|sp|target|limit|grenzwert|alarm|min|max|m(in|ax)imum|plan|planned|"
        r"predicted|expected|forecast|theor\w+|std|spe[cz]ifi\w+|reduction|destruction|removal|abbau\w*|"
        r"\d+ day|moving|rolling|gleitend\w*"
    ),
    "it seems to count thousands": r"x? ?1000",
    "it seems to be of another period than its row": (
        r"week|month|year|[my]td|yesterday|previous|\w*woche\w*|\w*monat\w*|\w*jahr(es\w*)?|\w*vortag\w*|gestern"
    ),
    OTHER_TANK: (
        r"\w*nachgaer\w*|ng ?\d?|post\w*|second(ary)? (dig|ferm|stage|tank)\w*|\w*lager\w*|gaer(rest|produkt)\w*|"
        r"digestate|hydroly\w+|lagoon|lagune|"
        r"hygieni\w+|pasteuri\w+|storage|store|\w*eindicker|thickener|centrate|filtrate?|aeration|belebung\w*"
    ),
    "it seems to be the air's": r"ambient|outside|outdoor|air|room|weather|(aussen|luft|raum|umgebung|hallen)\w*",
    "it seems to be of the heating or an engine": (
        r"heat\w*|heiz\w*|(vor|rueck)lauf\w*|jacket|mantel\w*|cool\w+|kuehl\w+|exhaust|abgas\w*|hot water|warmwasser"
    ),
    STOCK: (
        r"stock|inventory|\w*bestand|\w*vorrat|\w*speicher\w*|\w*holder|deliver\w+|received|\w*lieferung|geliefert"
    ),
    "it seems to leave the digester, or to return to it": (
        r"recirc\w*|re[zc]irk\w*|umwaelz\w*|discharged?|withdraw\w+|entnahme|abzug|separat\w+|[ck]ondensat\w*|"
        r"spread\w*|ausgebracht|ausbringung"
    ),
    "it seems to be gas that is used or treated, not produced": (
        r"chp ?\d?|bhkw ?\d?|engine|motor|genset|flared?|\w*fackel\w*|boiler|kessel|consum\w+|\w*verbrauch|natural|"
        r"erdgas|biomethane?|upgrad\w+|grid|einspeis\w+|offgas"
    ),
    INFLOW: (
        r"influent|inf|inflow|inlet|input|feed\w*|substrat\w*|zulauf\w*|zufluss|fuetterung|\w+ in$|\w*grube|pit|"
        r"(mixing|buffer|holding|reception) tank|\w*vorlage\w*"
    ),
}
_UNMODELLED = {
    "it is a pressure, and the model takes that as constant": r"pressure|gas press|\w*druck",
    "it is a level": r"(?<!ph )(?<!ch4 )(?<!co2 )(?<!vfa )(?<!methane )level|\w*fuellstand|niveau",
    "the model has no sensor for it": (
        r"h2s|o2|h2|n2|nh3(?! ?n\b)|free ammonia|oxygen|sauerstoff|\w*wasserstoff|hydrogen|[st]?cod(in|out)?|csb|bod5?|"
        r"bsb5?|tkn|[tv]ss|redox|orp|conductivity|leitf\w+|\w*butyr\w+|\w*buttersaeure|\w*valer\w+|lact(ic|ate)|"
        r"milchsaeure|ia pa|partial|acetic propionic|power|\w*leistung|energy(?! beet)|\w*energie|strom\w*|price|"
        r"\w*preis|costs?|kosten|speed|drehzahl|run ?time|\w*laufzeit|betriebsstunden|humidity|rain\w*|status|"
        r"number of|anzahl|current"
    ),
    "the model computes it": r"[hs]rt|olr|loading|raumbelastung|verweilzeit|retention",
}
_TANK_NUMBER = rf"\b(?:(?:{_DIGESTER}|tank|behaelter) ?|[fdr])(\d\d?|(?<= )[a-d]|(?<= )i{{1,3}})\b"
# The words that leave the meaning of any heading as it is, those that leave a reading's, and those that leave a feed's.
_NEUTRAL = (
    r"totals?|gesamt\w*|summe|sum|daily|tages\w*|mean|average|avg|mittel\w*|value|wert|ist(wert)?|actual|measured|"
    r"content|concentration|conc|\w*gehalt|anteil|ratio|flow|rate|production|produced|volume|menge|fresh|frisch|"
    r"lab|labor|online|probe|sensor|sonde|meter|counter|zaehler\w*|raw|roh|dry|wet|norm|bio|q|v|t|of|in|im|"
    r"sludge|schlamm|reading|messung|manual|hand|per|pro|day|tag|cumulative|kumuliert|percent|corrected|normalised"
)
_OF_READINGS = (
    r"(bio|roh)?gas(qualitaet|analyse)?|out|as|als|caco3|analy[sz](er|is|en?)|analytik|titr\w+|digested|level|sample|"
    r"(labor|mess|gas)(werte|daten)|laboratory|biolog\w+|process|prozess\w*"
)
_OF_FEEDS = (
    r"silage|silo|crops?|chopped|solids?|liquid|fest\w*|fluessig\w*|cattle|cows?|dairy|beef|rind\w*|kuh|farm ?yard|"
    r"roggen|sugar|trap|wastes?|residues?|crude|thickened|mix(ed)?|and|und|to|zum?|f[dm]|fed|feed\w*|fuetterung|substrat\w*|"
    r"in(put|flow|fluent)|\w*(zugabe|eintrag|menge)|zulauf|zufuhr|einsatz\w*|dos(e|ed|ing|ier\w+)|added|amount|mass|"
    r"weight|gewicht|ges|harvest|ernte|cheese|rye|slurry"
)
SAMPLED = r"sampl\w+|collect\w+|probe\w*|\w*nahme\w*"
REPORTED = (
    r"report\w*|recei\w+|analy\w+|tested|entered|created|modified|updated|printed|export\w*|"
    r"\w*(eingang|bericht|befund|pruef|druck|erstell|erfass)\w*"
)
_TIME = r"\w*time(stamp)?|dates?|\w*zeit(stempel|punkt)?|\w*datum|days?|\w*tage?|hours?|stunden?|elapsed"
_PLACE = (
    rf"(?:{_DIGESTER}|tank|behaelter|anlage|plant|line|linie|sampl(e|ing)|probe\w*|\w*stelle|ort|location|site|stream)"
    r"( (point|location|site|name|type|id|no|nr|number))?"
)
_SOLIDS = r"(?:o?t[smr]|vs|o?dm)"
# What a unit may be "of" or "as", as in g COD/L, t FM and % CH4.
_BASIS = (
    r"(?i)(?:\b(?:as|als|of|der|von) )?"
    r"(ch4|co2|h2s|o2|cod|csb|caco3|hac|nh4[- ]?n|(?:(?<=g)|(?<=[gs] ))n\b|\b(?:o?t[smr]|vs|o?dm|[fo]m|fs|ww|ph)\b)"
)
_SPELLINGS = {
    r"(?i)^(percent|pct|prozent)$": "%",
    r"(?i)^(?:[°º]|deg\w*|grad)? ?([cf])(?:elsius|ahrenheit)?$": lambda found: f"°{found[1].upper()}",
    r"(?i)^(n?m3|t|kg|l)([hd])$|^(m?g)(l)$": lambda found: "/".join(filter(None, found.groups())),
    r"(?i)_per_|(?<!short)(?<!long)_| ?/ ?": "/",
    r"(?i)^(-|1|s\.?u\.?)$": "",
}
_LAST_UNIT = (
    r"(?i)(?:[ _,]+in)?(?:[ _,]+|(?=%$))(\S*[%°]\S*|"
    r"(?:n?m[3³]|t|k?g|mg|n?m?l|gal|lbs?|tons?|tonnes?|mt|s?cf|k?ft3|gr|mmol|meq)"
    rf"(?: (?:n|caco3|cod|hac|fm|{_SOLIDS}))?"
    r"(?:(?:/|_| per |_per_| pro )(?:[dhl]|day|tag|hr|hour|min|kg|t|m[3³]))?|"
    r"percent|pct|deg_?[cf]|m?gl|"
    r"(?:n?m3|t|kg)p?[hd]|mgd|gp[mhd]|s?cf[mhd]|kwh?|m?bar|ppm|h|hz)$"
)


class Heading(NamedTuple):
    """A heading taken apart.

    Attributes:
        label: the heading without its unit.
        words: those of the label in lower case, with the spaces between them as the only other characters.
        basis: what the unit is of, such as "cod" in g COD/L.
        group: the words above it in a header of several rows, which may name a place.
    """

    label: str
    words: str
    unit: str = ""
    basis: str = ""
    group: str = ""

    @classmethod
    def parse(cls, text: str, below: str = "") -> Self:
        """`below` is the cell under the heading, in a table that has a row of units."""
        label, unit = text, below.strip("[]() ")
        for found in re.finditer(r"\[([^\[\]]*)\]|\(([^()]*)\)", text):
            if _is_unit(inner := (found[1] or found[2] or "").strip()):
                label, unit = text.replace(found[0], " "), inner
        last = re.search(_LAST_UNIT, text) if label == text and not _is_name(text) else None
        # A capital T stands for a temperature more often than for tonnes.
        if last and (last[1] != "T" or _find(_SUBSTRATES, split_words(text))):
            label, unit = text[: last.start()], last[1].replace("deg_", "deg")
        basis = split_words(" ".join(re.findall(_BASIS, unit)))
        unit = re.sub(_BASIS, "", unit).strip(" -")
        for pattern, replacement in _SPELLINGS.items():
            unit = re.sub(pattern, replacement, unit)  # type: ignore[call-overload]
        return cls(" ".join(label.split()), split_words(label), unit, basis)

    @property
    def quantity(self) -> str | None:
        """What a sensor under this heading would measure, or `TEMPERATURE`."""
        if self.unit in ("°C", "°F", "K"):
            return TEMPERATURE
        if self.words != "fos tac" and (name := _match_name(self.words, UNITS)):
            return name
        # In "Maize [t TS]" the basis is no quantity, but in "2Q1 [V% CH4]" it is.
        basis = "" if suits(self.unit, "t", "t/d") else self.basis
        found = _find(_QUANTITIES, self.words)
        return (
            _find(_QUANTITIES, basis) or found
            if found is None or (found == "Q_gas" and suits(self.unit, "%"))
            else found
        )

    @property
    def substrate(self) -> str | None:
        # The library's cattle_manure is slurry, which "Cattle manure" need not be.
        names = library().keys() - ({"cattle_manure"} - {self.label})
        name = _match_name(self.words, names) or _find(_SUBSTRATES, self.words)
        pumped = name == "cattle_manure_solid" and suits(self.unit, "m3", "m3/d") and self.says("manure")
        return "cattle_manure" if pumped and not self.says("solid") else name

    @property
    def elsewhere(self) -> str | None:
        """Why it seems not to be the digester's own."""
        words = self._qualifying_words
        is_raw = re.search(r"\b(raw|roh)\b", words) and not re.search("gas|ch4|co2|methan", words)
        return _find(_ELSEWHERE, words) or (INFLOW if is_raw else None)

    def suggests(self, reason: str) -> bool:
        """Whether this is among the reasons why it seems not to be the digester's own."""
        return self.says(_ELSEWHERE[reason])

    @property
    def unmodelled(self) -> str | None:
        """Why the model has no use for it."""
        if _match_name(self.words, UNITS):
            return None
        pressure = "pressure" * suits(self.unit, "bar")
        power = "power" * (self.quantity is None and suits(self.unit, "kW", "kWh"))
        basis = "" if self.is_cod and self.quantity else self.basis
        return _find(_UNMODELLED, f"{self.words} {pressure} {power} {basis}")

    @property
    def names_digester(self) -> bool:
        return bool(re.search(rf"\b(?:{_DIGESTER})\b", self._qualifying_words)) or self.tank is not None

    @property
    def lists_places(self) -> bool:
        """Whether the cells under it would say where each row is from, as those under "Sample point" do."""
        return not self.unit and not self.tank and bool(re.fullmatch(_PLACE, self.words))

    @property
    def tank(self) -> str | None:
        """The number or letter of the digester that it names."""
        found = re.search(_TANK_NUMBER, self.words) or re.search(_TANK_NUMBER, self.group)
        return found[1].lstrip("0") if found else None

    @property
    def unknown_words(self) -> str:
        """Those that name neither a quantity nor the digester, and so may name some other place."""
        words = "" if _match_name(self.words, UNITS) else self.words
        return _remove(words, _TANK_NUMBER, *_QUANTITIES.values(), _DIGESTER, _NEUTRAL, _OF_READINGS)

    @property
    def unknown_feed_words(self) -> str:
        """Those that name neither a substrate nor its feeding, as "syrup" in "Corn syrup"."""
        words = "" if _match_name(self.words, library()) else self.words
        return _remove(words, _TANK_NUMBER, *_SUBSTRATES.values(), _DIGESTER, _NEUTRAL, _OF_FEEDS)

    @property
    def _qualifying_words(self) -> str:
        """Its group's words and its own, unless those are the name of a state or an output."""
        return f"{self.group} {'' if _match_name(self.words, UNITS) else self.words}".strip()

    @property
    def is_dry_matter(self) -> bool:
        """Whether its unit counts solids, as in t TM or % of TS."""
        return bool(re.fullmatch(_SOLIDS, self.basis))

    @property
    def is_cod(self) -> bool:
        """Whether its unit counts COD."""
        return self.basis in ("cod", "csb")

    @property
    def says_nitrogen(self) -> bool:
        return self.says(r"n|nh[34]n|tan|nitrogen|\w*stickstoff") or self.basis.endswith("n")

    @property
    def is_time(self) -> bool:
        return self.words == "t" or self.says(_TIME)

    def says(self, pattern: str) -> bool:
        return bool(re.search(rf"\b(?:{pattern})\b", self.words))


def split_words(text: str) -> str:
    """In lower case and without umlauts. Underscores, marks and the capitals of "GasFlow" part words."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{3})(?=(?:in|out)\b)", " ", unicodedata.normalize("NFKC", text))
    return " ".join(re.findall(r"[^\W_]+", spaced.translate(PLAIN_LETTERS).casefold()))


def is_tag(words: str) -> bool:
    """Whether words are no more than an instrument's tag, such as 2Q1 or AIT-301."""
    return bool(re.fullmatch(r"(?:(?:[a-z]{1,4} ?)?\d[a-z\d]*(?: |$)){1,3}", words))


def suits(unit: str, *targets: str) -> bool:
    """Whether a unit is known, and measures the same as one of the targets."""
    with suppress(ValueError):
        return bool(unit) and any(units.factor(unit, target) for target in targets)
    return False


def _is_unit(text: str) -> bool:
    """Whether what stands in brackets is meant as a unit. It is, unless it names a place, a substrate or the like."""
    if re.search(r"[%°]|\w( ?/ ?| per | pro )\w", text) or re.fullmatch(rf"(?i)ph|min|t(?: {_SOLIDS})?", text):
        return _find(_QUANTITIES, split_words(text)) not in ("FOS_TAC", "FOS_TAC_titrated")
    inner = Heading(text, split_words(text))
    return not (inner.elsewhere or inner.substrate or text.isdigit() or (inner.words and not inner.unknown_words))


def _is_name(text: str) -> bool:
    return bool(_match_name(split_words(text), UNITS))


def _match_name(words: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if name.replace("_", " ").casefold() == words), None)


def _remove(words: str, *patterns: str) -> str:
    return " ".join(re.sub(rf"\b(?:{'|'.join(patterns)})\b", "", words).split())


def _find(table: dict[str, str], words: str) -> str | None:
    return next((name for name, pattern in table.items() if re.search(rf"\b(?:{pattern})\b", words.strip())), None)
