"""Writes four hospitals' admissions to data/, and some whose outcome is open to new.csv.

public.csv stands for a table that anybody may see, which training under privacy needs.
All of it is invented: no row is a real patient's. Each hospital saves its file in its own way.
"""

from pathlib import Path

import numpy as np
import pandas as pd

# For each hospital: its patients, their mean age, and how it saves a table.
HOSPITALS = {
    "east": (500, 58, {}),
    "north": (700, 66, {"sep": ";", "decimal": ",", "encoding": "cp1252"}),
    "south": (300, 72, {"encoding": "utf-8-sig", "na_rep": "N/A"}),
    "west": (400, 61, {"sep": "\t"}),
}
WARDS = {"cardiology": 0.6, "general": 0.0, "surgery": -0.5}


def admissions(name: str, patients: int, mean_age: float, rng: np.random.Generator) -> pd.DataFrame:
    patient = np.repeat(np.arange(patients), rng.integers(1, 4, patients))
    rows = len(patient)
    age = rng.normal(mean_age, 12, patients).clip(18, 99).round()[patient]
    frailty = rng.normal(0, 0.7, patients)[patient]
    creatinine = rng.lognormal(4.4, 0.3, rows).round(1)
    sodium = rng.normal(139, 3, rows).round(1)
    ward = rng.choice(list(WARDS), rows)
    risk = (age - 65) / 15 + (creatinine - 85) / 30 - (sodium - 139) / 5 + frailty - 1.2
    risk += np.array([WARDS[w] for w in ward])
    return pd.DataFrame(
        {
            "Admission": np.arange(rows) + 1,
            "Patient": [f"{name}-{number:04}" for number in patient],
            "Age": age.astype(int),
            "Creatinine µmol/L": np.where(rng.random(rows) < 0.1, np.nan, creatinine),
            "Sodium": sodium,
            "Ward": ward,
            "Readmitted": np.where(rng.logistic(size=rows) < risk, "yes", "no"),
        }
    )


def main() -> None:
    rng, folder = np.random.default_rng(0), Path("data")
    folder.mkdir(exist_ok=True)
    for name, (patients, mean_age, style) in HOSPITALS.items():
        table = admissions(name, patients, mean_age, rng)
        if name == "west":
            table = table.iloc[:, ::-1].rename(columns=str.lower)
        table.to_csv(folder / f"{name}.csv", index=False, **style)
        print(f"{folder / name}.csv: {len(table)} invented admissions")
    admissions("new", 20, 65, rng).drop(columns="Readmitted").to_csv("new.csv", index=False)
    admissions("public", 30, 60, rng).to_csv("public.csv", index=False)


if __name__ == "__main__":
    main()
