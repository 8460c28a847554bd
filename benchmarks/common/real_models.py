"""Ordinary models on public tables, written down before any of them was fitted.

Each gives its table and a name, the outcome, the noisy columns, and the exact columns. A number
beside a noisy column is its reliability, which is assumed and not estimated. The list measures how
often skmeasure refuses, so a model is never changed or dropped because of its result.
"""

from dataclasses import dataclass
from functools import partial

import skmeasure as sm
from skmeasure import Reference, Replicates, Spline

from .real_data import load


@dataclass(frozen=True)
class Model:
    name: str
    estimator: type
    outcome: list[str]
    errors: dict
    exact: list[str]
    #: The column that gives each argument of ``fit``.
    design: dict[str, str]
    options: dict

    @property
    def table(self):
        return self.name.partition("/")[0]

    def build(self):
        """The estimator, X, y and the arguments of ``fit``. Only a sub-study may have gaps."""
        readings = []
        substudy = []
        stated = {}
        for column, error in self.errors.items():
            if isinstance(error, Replicates):
                readings.append(error.columns[0])
                substudy.extend(error.columns[1:])
            elif isinstance(error, Reference):
                readings.append(column)
                substudy.extend(error.columns)
            else:
                readings.append(column)
            stated[column] = sm.Reliability(error) if isinstance(error, float) else error
        required = [*readings, *self.exact, *self.outcome, *self.design.values()]
        rows = load(self.table).dropna(subset=required)
        X = rows[[*readings, *substudy, *self.exact]]
        y = rows[self.outcome].squeeze(axis="columns")
        design = {argument: rows[column] for argument, column in self.design.items()}
        return self.estimator(error_variance=stated, **self.options), X, y, design


def _model(estimator, name, outcome, errors, exact, weights=None, clusters=None, **options):
    given = {"sample_weight": weights, "clusters": clusters}
    design = {argument: column for argument, column in given.items() if column is not None}
    return Model(name, estimator, outcome.split(), errors, exact.split(), design, options)


continuous = partial(_model, sm.CorrectedScoreRegressor)
count = partial(_model, sm.CorrectedScoreRegressor, family="poisson")
binary = partial(_model, sm.LandweberFridmanClassifier)
survival = partial(_model, sm.CoxRegressor)

MODELS = [
    # Continuous outcomes: wages and earnings.
    continuous(
        "wage1/schooling",
        "lwage",
        {"educ": 0.9},
        "exper expersq tenure tenursq female married nonwhite",
    ),
    continuous(
        "wage1/schooling_by_sex",
        "lwage",
        {"educ": 0.9},
        "female exper expersq tenure",
        interactions=[("educ", "female")],
    ),
    continuous(
        "wage1/tenure_square",
        "lwage",
        {"tenure": 0.85},
        "educ exper expersq female",
        quadratic=["tenure"],
    ),
    continuous("wage2/iq", "lwage", {"IQ": 0.85}, "educ exper tenure married south urban black"),
    continuous(
        "wage2/iq_schooling",
        "lwage",
        {"IQ": 0.85, "educ": 0.9},
        "exper tenure married south urban black",
    ),
    continuous(
        "wage2/two_tests",
        "lwage",
        {"IQ": Reference(["KWW"])},
        "educ exper tenure married south urban black",
    ),
    continuous(
        "card/schooling",
        "lwage",
        {"educ": 0.9},
        "exper expersq black smsa south smsa66 reg662 reg663 reg664 reg665 reg666 reg667 reg668"
        " reg669",
    ),
    continuous(
        "card/knowledge_weighted",
        "lwage",
        {"KWW": 0.75},
        "educ exper expersq black smsa south",
        weights="weight",
    ),
    continuous("htv/ability", "lwage", {"abil": 0.85}, "educ exper expersq nc west south urban"),
    continuous(
        "htv/ability_square",
        "educ",
        {"abil": 0.85},
        "motheduc fatheduc sibs brkhme14",
        quadratic=["abil"],
    ),
    continuous("htv/parents", "educ", {"motheduc": 0.8, "fatheduc": 0.8}, "abil sibs brkhme14"),
    continuous(
        "cps78_85/schooling_by_year",
        "lwage",
        {"educ": 0.9},
        "y85 exper expersq union female y85fem",
        interactions=[("educ", "y85")],
    ),
    continuous("cps91/schooling", "lwage", {"educ": 0.9}, "age black hispanic union kidlt6"),
    continuous(
        "census2000/schooling", "lweekinc", {"educ": 0.9}, "exper expersq", clusters="state"
    ),
    continuous(
        "twoyear/test_score", "lwage", {"stotal": 0.85}, "jc univ exper female black hispanic"
    ),
    continuous(
        "twoyear/college_years", "lwage", {"jc": 0.9, "univ": 0.9}, "exper female black hispanic"
    ),
    continuous(
        "beauty/looks", "lwage", {"looks": 0.7}, "educ exper expersq female black union bigcity"
    ),
    continuous(
        "wagepan/schooling",
        "lwage",
        {"educ": 0.9},
        "black hisp exper expersq married union d81 d82 d83 d84 d85 d86 d87",
        clusters="nr",
    ),
    continuous(
        "wagepan/hours_spline",
        "lwage",
        {"hours": 0.8},
        "educ exper expersq black hisp union",
        curves={"hours": Spline(3)},
        clusters="nr",
    ),
    continuous("engin/starting_wage", "lwage", {"lswage": 0.85}, "male educ exper pexper"),
    continuous(
        "fringe/tenure", "hrbens", {"tenure": 0.9}, "educ exper expersq married male white union"
    ),
    continuous(
        "big9salary/publications",
        "lsalary",
        {"pubindx": 0.85},
        "assoc prof chair top20phd female y95 y99",
        clusters="id",
    ),
    continuous("nbasal/points", "lwage", {"points": 0.85}, "exper expersq age coll guard forward"),
    continuous("mlb1/batting", "lsalary", {"bavg": 0.7}, "years gamesyr hrunsyr"),
    continuous("ceosal1/return", "lsalary", {"roe": 0.8}, "lsales finance consprod utility"),
    continuous("ceosal2/sales", "lsalary", {"lsales": 0.95}, "lmktval ceoten ceotensq profmarg"),
    continuous(
        "jtrain2/past_earnings", "re78", {"re75": 0.75}, "train age educ black hisp married"
    ),
    continuous(
        "jtrain3/past_earnings",
        "re78",
        {"re74": 0.85, "re75": 0.85},
        "train age educ black hisp married",
    ),
    continuous("jtrain98/past_earnings", "earn98", {"earn96": 0.8}, "train educ age married"),
    # Continuous outcomes: hours, saving and spending.
    continuous("mroz/wage", "hours", {"lwage": 0.7}, "educ age kidslt6 kidsge6 nwifeinc"),
    continuous(
        "mroz/two_wages",
        "hours",
        {"wage": Replicates(["lwage", "lrepwage"])},
        "educ age kidslt6 kidsge6 nwifeinc",
    ),
    continuous(
        "labsup/other_income", "hours", {"nonmomi": 0.8}, "kids educ age agesq black hispan"
    ),
    continuous("sleep75/work", "sleep", {"totwrk": 0.8}, "educ age agesq male yngkid"),
    continuous(
        "slp75_81/change_in_work", "cslpnap", {"ctotwrk": 0.7}, "ceduc cmarr cyngkid cgdhlth"
    ),
    continuous(
        "401ksubs/income_square", "nettfa", {"inc": 0.85}, "age agesq male e401k", quadratic=["inc"]
    ),
    continuous("401k/match", "prate", {"mrate": 0.9}, "age ltotemp sole"),
    continuous("saving/income", "sav", {"inc": 0.8}, "size educ age black"),
    continuous(
        "pension/wealth",
        "pctstck",
        {"wealth89": 0.75},
        "choice age educ female black married prftshr",
    ),
    continuous("expendshares/spending", "sfood", {"ltotexpend": 0.8}, "age agesq kids"),
    continuous("charity/past_gifts", "gift", {"avggift": 0.9}, "mailsyear propresp resplast"),
    continuous("statsmodels.engel/income", "foodexp", {"income": 0.85}, ""),
    continuous("statsmodels.engel/log_income", "lfoodexp", {"lincome": 0.85}, ""),
    continuous("statsmodels.ccard/income", "AVGEXP", {"INCOME": 0.8}, "AGE OWNRENT"),
    # Continuous outcomes: schools.
    continuous("gpa1/test_score", "colGPA", {"ACT": 0.85}, "hsGPA skipped PC"),
    continuous("gpa1/habits", "colGPA", {"skipped": 0.7, "alcohol": 0.7}, "hsGPA ACT male"),
    continuous(
        "gpa2/test_score", "colgpa", {"sat": 0.9}, "hsperc hsize hsizesq female black athlete"
    ),
    continuous(
        "gpa2/test_spline",
        "colgpa",
        {"sat": 0.9},
        "hsperc female black athlete",
        curves={"sat": Spline(4)},
    ),
    continuous(
        "gpa3/test_score",
        "trmgpa",
        {"sat": 0.9},
        "hsperc crsgpa season female black spring",
        clusters="id",
    ),
    continuous("attend/attendance", "stndfnl", {"atndrte": 0.9}, "priGPA ACT frosh soph"),
    continuous(
        "econmath/study", "score", {"study": 0.7, "work": 0.8}, "colgpa actmth male calculus"
    ),
    continuous("econmath/quiz", "score", {"mathscr": 0.7}, "colgpa hsgpa male calculus"),
    continuous(
        "catholic/income",
        "math12",
        {"lfaminc": 0.8},
        "cathhs motheduc fatheduc female asian hispan black",
    ),
    continuous("voucher/past_score", "mnce", {"mnce90": 0.8}, "choiceyrs black hispanic female"),
    continuous("meap93/poverty", "math10", {"lnchprg": 0.85}, "lexpend lenroll"),
    continuous(
        "meap01/poverty",
        "read4",
        {"lunch": 0.9},
        "lexppp lenroll",
        weights="enroll",
        clusters="dcode",
    ),
    continuous("meapsingle/single_parents", "math4", {"pctsgle": 0.9}, "lmedinc lexppp"),
    continuous(
        "mathpnl/spending",
        "math4",
        {"lexpp": 0.9},
        "lunch lenrol y93 y94 y95 y96 y97 y98",
        clusters="distid",
    ),
    continuous("benefits/ratio", "lavgsal", {"bs": 0.8}, "lstaff lenroll lunch", clusters="distid"),
    continuous("lawsch85/test_score", "lsalary", {"LSAT": 0.9}, "GPA llibvol lcost rank"),
    # Continuous outcomes: health.
    continuous("bwght/cigarettes", "bwght", {"cigs": 0.8}, "faminc parity male white"),
    continuous("bwght/log_income", "lbwght", {"lfaminc": 0.8}, "cigs parity male white"),
    continuous(
        "bwght2/habits", "bwght", {"cigs": 0.8, "drink": 0.7}, "mage magesq npvis male mblck"
    ),
    continuous(
        "bwght2/visits_square",
        "lbwght",
        {"npvis": 0.85},
        "mage magesq cigs male",
        quadratic=["npvis"],
    ),
    continuous("smoke/cigarettes", "lincome", {"cigs": 0.8}, "educ age agesq white"),
    continuous("infmrt/physicians", "infmort", {"lphysic": 0.9}, "lpcinc lpopul d90 DC"),
    continuous("wine/alcohol", "heart", {"alcohol": 0.85}, ""),
    continuous(
        "injury/past_wage", "ldurat", {"lprewage": 0.9}, "afchnge male married lage injtype"
    ),
    continuous("sklearn.diabetes/pressure", "target", {"bp": 0.75}, "age sex bmi"),
    continuous(
        "sklearn.diabetes/laboratory",
        "target",
        {"s3": 0.85, "s5": 0.75, "s6": 0.7},
        "age sex bmi bp",
    ),
    continuous(
        "sklearn.diabetes/bmi_spline",
        "target",
        {"bmi": 0.95},
        "age sex bp s5",
        curves={"bmi": Spline(4)},
    ),
    continuous("sklearn.linnerud/waist", "Situps", {"Waist": 0.9}, "Pulse"),
    # Continuous outcomes: places, firms and markets.
    continuous("hprice1/area", "lprice", {"lsqrft": 0.9}, "llotsize bdrms colonial"),
    continuous("hprice1/lot", "price", {"lotsize": 0.9}, "sqrft bdrms"),
    continuous("hprice2/pollution", "lprice", {"lnox": 0.85}, "dist rooms stratio crime"),
    continuous("hprice2/crime", "lprice", {"crime": 0.8}, "lnox dist rooms stratio"),
    continuous(
        "kielmc/distance_by_year",
        "lrprice",
        {"ldist": 0.95},
        "y81 age agesq rooms baths larea lland",
        interactions=[("ldist", "y81")],
    ),
    continuous(
        "crime4/arrests",
        "lcrmrte",
        {"lprbarr": 0.8, "lpolpc": 0.8},
        "lprbconv lprbpris lavgsen ldensity d82 d83 d84 d85 d86 d87",
        clusters="county",
    ),
    continuous("crime2/unemployment", "lcrmrte", {"unem": 0.85}, "d87 lpcinc lpopden"),
    continuous("discrim/income", "lpsoda", {"lincome": 0.9}, "prpblck NJ BK KFC RR"),
    continuous(
        "airfare/concentration",
        "lfare",
        {"concen": 0.9},
        "ldist ldistsq y98 y99 y00",
        clusters="id",
    ),
    continuous(
        "jtrain/training", "lscrap", {"hrsemp": 0.7}, "lsales lemploy d88 d89", clusters="fcode"
    ),
    continuous("rental/income", "lrent", {"lavginc": 0.95}, "lpop pctstu y90", clusters="city"),
    continuous("vote1/spending", "voteA", {"lexpendA": 0.9, "lexpendB": 0.9}, "prtystrA democA"),
    continuous("openness/imports", "inf", {"open": 0.9}, "lpcinc oil"),
    continuous("rdchem/margin", "rdintens", {"profmarg": 0.8}, "lsales"),
    continuous("corn/satellite", "cornhec", {"cornpix": 0.85}, "soypix"),
    continuous("fish/waves", "lavgprc", {"wave2": 0.8}, "mon tues wed thurs t"),
    continuous("phillips/unemployment", "cinf", {"unem": 0.9}, ""),
    continuous("consump/income_growth", "gc", {"gy": 0.8}, "r3"),
    continuous("statsmodels.statecrime/poverty", "murder", {"poverty": 0.9}, "hs_grad urban"),
    continuous(
        "statsmodels.grunfeld/value", "invest", {"value": 0.9}, "capital year", clusters="firm"
    ),
    continuous(
        "statsmodels.stackloss/temperature", "STACKLOSS", {"WATERTEMP": 0.9}, "AIRFLOW ACIDCONC"
    ),
    continuous("sklearn.iris/petal", "petal_width", {"petal_length": 0.95}, "sepal_width"),
    continuous(
        "sklearn.wine/proline",
        "alcohol",
        {"proline": 0.9, "color_intensity": 0.9},
        "malic_acid ash",
    ),
    # Binary outcomes.
    binary(
        "mroz/other_income", "inlf", {"nwifeinc": 0.8}, "educ exper expersq age kidslt6 kidsge6"
    ),
    binary(
        "mroz/schooling_probit",
        "inlf",
        {"educ": 0.9},
        "nwifeinc exper expersq age kidslt6 kidsge6",
        link="probit",
    ),
    binary(
        "cps91/husband_earnings", "inlf", {"husearns": 0.8}, "educ age black hispanic kidlt6 kidge6"
    ),
    binary("labsup/schooling", "worked", {"educ": 0.9}, "morekids age agefstm black hispan"),
    binary("401ksubs/income", "e401k", {"inc": 0.85}, "age agesq male marr fsize"),
    binary(
        "401ksubs/log_income_spline",
        "pira",
        {"linc": 0.85},
        "age agesq male marr p401k",
        curves={"linc": Spline(3)},
    ),
    binary("401ksubs/wealth", "pira", {"nettfa": 0.75}, "inc incsq age agesq marr"),
    binary(
        "loanapp/obligations",
        "approve",
        {"obrat": 0.85},
        "white hrat loanprc unem male married dep sch cosign chist pubrec mortlat1 mortlat2 vr",
    ),
    binary("loanapp/loan_to_value", "approve", {"loanprc": 0.9}, "white obrat chist pubrec"),
    binary(
        "loanapp/log_income", "approve", {"lappinc": 0.85}, "white obrat loanprc chist pubrec self"
    ),
    binary(
        "alcohol/schooling",
        "employ",
        {"educ": 0.9},
        "abuse age agesq married famsize white unemrate northeast midwest south",
    ),
    binary(
        "alcohol/state_consumption",
        "abuse",
        {"ethanol": 0.9},
        "age agesq educ married white mothalc fathalc",
    ),
    binary("affairs/rating", "affair", {"ratemarr": 0.75}, "male age yrsmarr kids relig educ"),
    binary("apple/income", "ecobuy", {"faminc": 0.8}, "ecoprc regprc hhsize educ age"),
    binary("bwght/low_weight", "low", {"cigs": 0.8}, "faminc parity male white"),
    binary("bwght/smoking", "smoker", {"motheduc": 0.9, "lfaminc": 0.8}, "white cigprice"),
    binary("bwght2/low_weight", "lbw", {"npvis": 0.85}, "mage cigs male"),
    binary("smoke/income", "smoker", {"lincome": 0.8}, "educ age agesq white restaurn lcigpric"),
    binary("card/iq", "enroll", {"IQ": 0.85}, "age black south smsa nearc4"),
    binary(
        "catholic/graduation",
        "hsgrad",
        {"lfaminc": 0.8},
        "cathhs motheduc fatheduc female asian hispan black",
    ),
    binary("twoyear/degree", "BA", {"stotal": 0.85}, "phsrank female black hispanic"),
    binary("gpa1/computer", "PC", {"hsGPA": 0.85}, "ACT fathcoll mothcoll"),
    binary(
        "charity/response", "respond", {"lavggift": 0.9}, "resplast weekslast propresp mailsyear"
    ),
    binary(
        "crime1/income", "arrested", {"inc86": 0.75}, "pcnv avgsen tottime ptime86 black hispan"
    ),
    binary(
        "fertil2/contraception",
        "usemeth",
        {"educ": 0.9},
        "age agesq urban electric evermarr",
        interactions=[("educ", "urban")],
    ),
    binary("happiness/television", "vhappy", {"tvhours": 0.7}, "educ female black workstat attend"),
    binary("happiness/prestige", "vhappy", {"prestige": 0.8}, "educ female black income"),
    binary("jtrain2/unemployment", "unem78", {"re75": 0.75}, "train age educ black hisp married"),
    binary(
        "jtrain3/participation",
        "train",
        {"re74": 0.85, "re75": 0.85},
        "age educ black hisp married",
    ),
    binary("jtrain98/unemployment", "unem98", {"earn96": 0.8}, "train unem96 age educ married"),
    binary("pntsprd/spread", "favwin", {"spread": 0.9}, "favhome fav25 und25"),
    binary(
        "wagepan/union", "union", {"lwage": 0.8}, "educ exper black hisp married", clusters="nr"
    ),
    binary("sleep75/health", "gdhlth", {"sleep": 0.7}, "age educ male", quadratic=["sleep"]),
    binary("mlb1/allstar", "was_allstar", {"hrunsyr": 0.85}, "years gamesyr"),
    binary("ncaa_rpi/ranking", "tourney", {"prerpi": 0.8}, "coachexper power5"),
    binary("statsmodels.anes96/ideology", "vote", {"selfLR": 0.75}, "age educ income"),
    binary("statsmodels.anes96/news", "vote", {"TVnews": 0.7, "income": 0.85}, "age educ PID"),
    binary(
        "statsmodels.fair/rating",
        "any_affair",
        {"rate_marriage": 0.75},
        "age yrs_married children religious educ occupation",
    ),
    binary(
        "statsmodels.randhie/any_visit",
        "any_visit",
        {"disea": 0.8},
        "lncoins idp physlm hlthg hlthf hlthp",
    ),
    binary(
        "sklearn.breast_cancer/texture",
        "target",
        {"mean_texture": 0.85},
        "mean_radius mean_smoothness",
    ),
    binary(
        "sklearn.breast_cancer/size_concavity",
        "target",
        {"mean_area": 0.95, "mean_concavity": 0.9},
        "mean_texture",
    ),
    binary("sklearn.diabetes/glucose", "high", {"s6": 0.7}, "age sex bmi bp"),
    binary("sklearn.wine/cultivar", "second_cultivar", {"alcohol": 0.9}, "malic_acid magnesium"),
    # Counts.
    count(
        "crime1/arrests",
        "narr86",
        {"inc86": 0.75},
        "pcnv avgsen tottime ptime86 qemp86 black hispan born60",
    ),
    count(
        "crime1/convictions",
        "narr86",
        {"pcnv": 0.8},
        "avgsen tottime ptime86 qemp86 inc86 black hispan",
    ),
    count(
        "fertil1/schooling",
        "kids",
        {"educ": 0.9},
        "age agesq black east northcen west farm y74 y76 y78 y80 y82 y84",
    ),
    count("fertil2/schooling", "children", {"educ": 0.9}, "age agesq evermarr urban electric tv"),
    count("fertil2/husband_schooling", "ceb", {"heduc": 0.8}, "educ age agesq urban"),
    count("smoke/demand", "cigs", {"lincome": 0.8}, "lcigpric restaurn white educ age agesq"),
    count("affairs/religion", "naffairs", {"relig": 0.75, "ratemarr": 0.75}, "male age yrsmarr"),
    count("bwght2/visits", "npvis", {"meduc": 0.9}, "mage magesq mblck moth"),
    count("attend/absences", "missed", {"priGPA": 0.85}, "ACT frosh soph"),
    count("recid/violations", "rules", {"educ": 0.85}, "age black priors tserved drugs alcohol"),
    count("campus/police", "crime", {"lpolice": 0.9}, "priv lenroll", offset="lenroll"),
    count(
        "countymurders/income",
        "murders",
        {"lincome": 0.9},
        "percblack percmale perc1019 perc2029 year lpopul",
        offset="lpopul",
        clusters="countyid",
    ),
    count(
        "driving/mileage",
        "totfat",
        {"vehicmilespc": 0.9},
        "unem bac08 perse sbprim sl70plus year lpop",
        offset="lpop",
        clusters="state",
    ),
    count(
        "traffic2/unemployment",
        "fatacc",
        {"unem": 0.9},
        "spdlaw beltlaw wkends t feb mar apr may jun jul aug sep oct nov dec",
    ),
    count(
        "statsmodels.randhie/visits",
        "mdvis",
        {"disea": 0.8},
        "lncoins idp lpi fmde physlm hlthg hlthf hlthp",
    ),
    count(
        "statsmodels.randhie/visits_square",
        "mdvis",
        {"disea": 0.8},
        "lncoins idp physlm hlthg hlthf hlthp",
        quadratic=["disea"],
    ),
    count("statsmodels.cpunish/poverty", "EXECUTIONS", {"PERPOVERTY": 0.9}, "SOUTH INCOME"),
    count("statsmodels.committee/staff", "BILLS104", {"STAFF": 0.9}, "SIZE PRESTIGE"),
    count(
        "statsmodels.star98/poverty",
        "NABOVE",
        {"LOWINC": 0.9},
        "PERASIAN PERBLACK PERHISP PTRATIO lpupils",
        offset="lpupils",
    ),
    count("statsmodels.cancer/population", "cancer", {"lpopulation": 0.95}, ""),
    # Survival times.
    survival(
        "recid/schooling",
        "durat returned",
        {"educ": 0.85},
        "workprg priors tserved felon alcohol drugs black married age",
    ),
    survival(
        "recid/priors",
        "durat returned",
        {"priors": 0.8},
        "workprg tserved felon alcohol drugs black married educ age",
    ),
    survival(
        "recid/conduct",
        "durat returned",
        {"rules": 0.75, "tserved": 0.95},
        "priors black married age felon",
        baseline="felon",
    ),
    survival(
        "injury/benefit_spell",
        "durat returned",
        {"lprewage": 0.9},
        "afchnge male married lage hosp injtype",
    ),
    survival(
        "injury/medical_costs",
        "durat returned",
        {"ltotmed": 0.85},
        "afchnge highearn male married lage",
    ),
    survival(
        "fertil2/first_birth",
        "age_at_birth gave_birth",
        {"educ": 0.9},
        "urban electric catholic protest",
    ),
    survival("statsmodels.heart/age", "survival censors", {"age": 0.95}, ""),
    survival("statsmodels.strikes/production", "duration ended", {"iprod": 0.8}, ""),
]
