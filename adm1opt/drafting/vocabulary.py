"""The English and German words by which a column's heading is understood.

Each is a regular expression that must match whole words, in lower case and with umlauts spelled out. In each table the
first match counts.
"""

from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.schema.conditions import TEMPERATURE

DIGESTER = r"\w*(?:digester|fermenter|rea[ck]tor|faulturm|faulbehaelter|faulschlamm)\w*?|dig|ferm|ad|fb|ft"
_ACIDS = r"t?vf?as?|ffs|(volatile |organic )?(fatty )?acids|(fett|gesamt)?saeuren"
_ALKALINITY = r"tac|tic|ta|alk|alkalinit\w+|(saeure|puffer)kapazitaet"
# What a sensor may measure, and the words for it.
QUANTITY_WORDS = {
    TEMPERATURE: rf"\w*temp(eratur\w*)?|^t$|^t ({DIGESTER})( ?\d)?$|^({DIGESTER}) ?\d? t$",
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
    "VS_reduction": r"vsr|(vs|volatile solids) (reduction|removal|destruction)|ots abbau\w*",
    "VS": r"t?vs|o ?t[smr]|odm|volatile solids|organic dry matter|organische trocken\w+",
    "TS": r"ts|tm|tr|dm|ds|(total|dry) solids|dry matter|trocken(substanz|masse|rueckstand)\w*",
}
# The quantities that a heading may simply name. A column of COD is as often a feed's as the digester's.
QUANTITY_NAMES = tuple(name for name in QUANTITIES if name not in ("COD", "SCOD"))
# The library's substrates, and the words for each.
SUBSTRATES = {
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
# The tanks before and after the digesters, and the words for each. A number may follow.
STAGES = {
    "hydrolysis": r"hydroly(?:sis|se[a-z]*)(?: tank| stage)?",
    "post": r"[a-z]*nachgaer[a-z]*|ng|post ?(?:dig|ferm)[a-z]*|post|second(?:ary)? (?:dig|ferm|stage|tank)[a-z]*",
    "storage": r"(?:gaerrest|gaerprodukt|end)[a-z]?lager[a-z]*|grl|digestate (?:store|storage|tank)",
}
# The words for a plant's equipment, for a level, and for power that is not an engine's electric output.
EQUIPMENT = {
    "streams": r"recirc\w*|re[zc]irk\w*",
    "engines": (
        r"(chp|bhkw|engine|motor|genset|generator)\d?|strom(produktion|erzeugung)|"
        r"(electricity|power) (generat|produc)\w+"
    ),
    "flares": r"flared?|\w*fackel\w*",
    "store_level": (
        r"gas ?(speicher|blase|stor(e|age)|holder|dome|bag|level|fuellstand)\w*|(level|fuellstand) gas|store level"
    ),
}
ENGINE_NUMBER = r"(\d+|\b[a-d]\b|\bi{1,3}\b)"
TOTAL = r"totals?|gesamt\w*|summe|sum"
LEVEL = r"level|\w*fuellstand|niveau"
NOT_ELECTRIC = (
    r"th|therm\w*|heat\w*|\w*waerme\w*|own|eigen\w*|consum\w+|\w*verbrauch|fuel|feuerung\w*|"
    r"hours?|\w*stunden|\w*laufzeit|run ?time|starts?|status|speed|drehzahl|pressure|\w*druck|oil|oel\w*"
)
COMPUTED = "it seems to be a setting, a limit or a computed value"
INFLOW = "it seems to be of a feed or the inflow"
OTHER_TANK = "it seems to be another tank's"
STOCK = "it seems to be a stock or a delivery"
# Each reason why a column is not a reading or a feed of the digester, and the words that suggest it.
ELSEWHERE = {
    COMPUTED: (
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
# Each reason why the model has no use for a column, and the words that suggest it.
UNMODELLED = {
    "it is a pressure, and the model takes that as constant": r"pressure|gas press|\w*druck",
    "it is a level": r"(?<!ph )(?<!ch4 )(?<!co2 )(?<!vfa )(?<!methane )level|\w*fuellstand|niveau",
    "the model's butyrate is both isomers together, which this may not be": r"\w*butyr\w+|\w*buttersaeure",
    "it may be a feed's content, or a sensor that measures COD or SCOD": r"[st]?cod(in|out)?|csb",
    "the model has no sensor for it": (
        r"h2s|o2|h2|n2|nh3(?! ?n\b)|free ammonia|oxygen|sauerstoff|\w*wasserstoff|hydrogen|bod5?|"
        r"bsb5?|tkn|[tv]ss|redox|orp|conductivity|leitf\w+|\w*valer\w+|lact(ic|ate)|"
        r"milchsaeure|ia pa|partial|acetic propionic|power|\w*leistung|energy(?! beet)|\w*energie|strom\w*|price|"
        r"\w*preis|costs?|kosten|speed|drehzahl|run ?time|\w*laufzeit|betriebsstunden|humidity|rain\w*|status|"
        r"number of|anzahl|current"
    ),
    "the model computes it": r"[hs]rt|olr|loading|raumbelastung|verweilzeit|retention",
}
# A digester's number or letter, as in "Fermenter 2" or "F2".
TANK_NUMBER = rf"\b(?:(?:{DIGESTER}|tank|behaelter) ?|[fdr])(\d\d?|(?<= )[a-d]|(?<= )i{{1,3}})\b"
# Words that do not change the meaning of any heading, of a reading's, and of a feed's.
NEUTRAL = (
    rf"{TOTAL}|daily|tages\w*|mean|average|avg|mittel\w*|value|wert|ist(wert)?|actual|measured|"
    r"content|concentration|conc|\w*gehalt|anteil|ratio|flow|rate|production|produced|volume|menge|fresh|frisch|"
    r"lab|labor|online|probe|sensor|sonde|meter|counter|zaehler\w*|raw|roh|dry|wet|norm|bio|q|v|t|of|in|im|"
    r"sludge|schlamm|reading|messung|manual|hand|per|pro|day|tag|cumulative|kumuliert|percent|corrected|normalised"
)
NEUTRAL_IN_READINGS = (
    r"(bio|roh)?gas(qualitaet|analyse)?|out|as|als|caco3|analy[sz](er|is|en?)|analytik|titr\w+|digested|level|sample|"
    r"(labor|mess|gas)(werte|daten)|laboratory|biolog\w+|process|prozess\w*"
)
NEUTRAL_IN_FEEDS = (
    r"silage|silo|crops?|chopped|solids?|liquid|fest\w*|fluessig\w*|cattle|cows?|dairy|beef|rind\w*|kuh|farm ?yard|"
    r"roggen|sugar|trap|wastes?|residues?|crude|thickened|mix(ed)?|and|und|to|zum?|f[dm]|fed|feed\w*|fuetterung|substrat\w*|"
    r"in(put|flow|fluent)|\w*(zugabe|eintrag|menge)|zulauf|zufuhr|einsatz\w*|dos(e|ed|ing|ier\w+)|added|amount|mass|"
    r"weight|gewicht|ges|harvest|ernte|cheese|rye|slurry"
)
# Words for when a sample was taken, for when a laboratory handled it, and for any time.
SAMPLED = r"sampl\w+|collect\w+|probe\w*|\w*nahme\w*"
REPORTED = (
    r"report\w*|recei\w+|analy\w+|tested|entered|created|modified|updated|printed|export\w*|"
    r"\w*(eingang|bericht|befund|pruef|druck|erstell|erfass)\w*"
)
TIME = r"\w*time(stamp)?|dates?|\w*zeit(stempel|punkt)?|\w*datum|days?|\w*tage?|hours?|stunden?|elapsed"
# The heading of a column that says where each row is from.
PLACE = (
    rf"(?:{DIGESTER}|tank|behaelter|anlage|plant|line|linie|sampl(e|ing)|probe\w*|\w*stelle|ort|location|site|stream)"
    r"( (point|location|site|name|type|id|no|nr|number))?"
)
