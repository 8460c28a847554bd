"""Each ordinary model on a real table is one call of ``regress``, with the same fit."""

import runpy
from functools import cache

import pytest

import skmeasure as sm
from benchmarks.accuracy.real_tables import HEALTH_MODELS

from .test_terms import assert_same_fit

HEART = "AGE + SEX + CURSMOKE + DIABETES + BMI"
PEOPLE = "RIDAGEYR + RIAGENDR + C(RIDRETH3) + INDFMPIR + BMXBMI"
#: By family, each model's formula. Two of the 43 are refused, with a formula or without.
FORMULAS = {
    "binomial": {
        "fram_chd_sbp": f"ANYCHD ~ SYSBP + {HEART} + TOTCHOL + BPMEDS",
        "fram_chd_sbp_prevhyp": "ANYCHD ~ SYSBP + TOTCHOL + AGE + SEX + CIGPDAY + DIABETES + BMI "
        "+ PREVHYP",
        "fram_death_glucose": "DEATH ~ GLUCOSE + AGE + SEX + BMI + CURSMOKE + SYSBP",
        "fram_death_cigs": "DEATH ~ CIGPDAY + AGE + SEX + BMI + educ",
        "fram_chd_sbp_reps": f"ANYCHD ~ sbp + {HEART}",
        "fram_chd_chol_reps": f"ANYCHD ~ chol + {HEART}",
        "wcgs_chd": "chd ~ sdp + chol + age + cigs + dibep + weight + height + arcus",
        "wcgs_spline": "chd ~ spline(sdp, 3) + age + cigs + dibep + chol",
        "births_low": "lowbw ~ gestwks + matage + hyp + sex",
        "glow": "fracture ~ bmi + age + priorfrac + momfrac + armassist + raterisk + smoke",
        "burn1000": "death ~ tbsa + age + gender + race + inh_inj + flame",
        "icu": "sta ~ sys + age + can + type + loc",
        "myopia": "myopic ~ spheq + sporthr + age + gender + mommy + dadmy + readhr",
        "nh_logcadmium": f"htn ~ lLBXBCD + {PEOPLE} + smk",
        "nh_logmercury": f"dm ~ lLBXTHG + {PEOPLE}",
        "nh_logcotinine": f"htn ~ lLBXCOT + {PEOPLE}",
        "nh_logcrp": f"dm ~ lLBXHSCRP + {PEOPLE} + smk",
        "nh_crp": f"dm ~ LBXHSCRP + {PEOPLE} + smk",
        "nh_logacr": f"htn ~ lURDACT + {PEOPLE} + dm",
        "nh_phq9": f"htn ~ phq + {PEOPLE} + smk",
        "nh_fibre": f"dm ~ DR1TFIBE + {PEOPLE} + smk",
        "nh_triglyceride": f"htn ~ LBXTR + {PEOPLE} + smk",
        "nh_dbp_reps": f"dm ~ dbp + {PEOPLE}",
    },
    "gaussian": {
        "phbirths": "grams ~ gestate + black + educ + smoke",
        "prostate": "lpsa ~ lcavol + lweight + age + lbph + svi + gleason",
        "bodyfat": "brozek ~ abdom + age + weight + height",
        "virginia_hba1c": "glyhb ~ stab.glu + age + gender + waist + time.ppn",
        "nepali_growth": "wt ~ ht + sex + mage + lit",
        "nh_loglead": f"sbp ~ lLBXBPB + {PEOPLE} + smk",
        "nh_sodium": f"sbp ~ DR1TSODI + {PEOPLE} + smk",
        "nh_sodium_energy": f"sbp ~ DR1TSODI + {PEOPLE} + DR1TKCAL + smk",
        "nh_alcohol": f"sbp ~ DR1TALCO + {PEOPLE} + smk",
        "nh_caffeine": f"sbp ~ DR1TCAFF + {PEOPLE} + smk",
        "nh_hba1c": f"log(URDACT) ~ LBXGH + {PEOPLE} + smk",
    },
    "poisson": {
        "dvisits_ghq": "doctorco ~ hscore + sex + age + agesq + income + illness + actdays",
        "nickel_rates": "icd %in% c(162, 163) ~ exposure + age1st + dob "
        "+ offset(log(ageout - agein))",
        "fram_rr": f"ANYCHD ~ SYSBP + {HEART}",
    },
    "cox": {
        "fram_cox": f"Surv(TIMECHD, ANYCHD) ~ SYSBP + TOTCHOL + {HEART}",
        "fram_cox_reps": f"Surv(TIMEDTH, DEATH) ~ sbp + {HEART}",
        "wcgs_cox": "Surv(timechd, chd == 'yes') ~ chol + age + sdp + cigs + dibep",
        "thorotrast": "Surv((exitdat - injecdat) / 365.25, liver) ~ volume + sex + age",
    },
}
CASES = {name: (family, f) for family, each in FORMULAS.items() for name, f in each.items()}


@cache
def models():
    if not HEALTH_MODELS.exists():
        pytest.skip("../shared/ordinary is not redistributed with the project")
    return runpy.run_path(str(HEALTH_MODELS))


def test_every_model_that_fits_has_a_formula():
    assert models()["MODELS"].keys() - CASES.keys() == {"pima_raw_zeros", "virginia_bp_reps"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Not converged. .loc.Stupor.. separates")
@pytest.mark.parametrize("name", CASES)
def test_the_formula_gives_the_same_fit(name):
    plain, X, y, design = models()["build"](name)
    table, *_, prepare, columns, _ = models()["MODELS"][name]
    errors = plain.error_variance
    data = prepare(models()["load"](table))
    # The reference needs a first replicate, and a formula takes a row that has only a later one.
    for first, *later in (error.columns for error in errors.values() if hasattr(error, "columns")):
        data = data[data[first].notna() | data[later].isna().all(axis=1)]
    family, formula = CASES[name]
    model = sm.regress(formula, data, errors, family=family, **columns)
    assert len(data) - model.n_left_out_ == len(X)
    assert_same_fit(model, plain.fit(X, y, **design))
