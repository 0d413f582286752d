"""`fckan fit`, `predict` and `discover`, from file to output."""

import io
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fckan_kernels as fk
from fckan_kernels.estimators import FCKANRegressor


@pytest.fixture
def cars(fckan):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "name": [f"car {k}" for k in range(150)],
            "mass": random.uniform(800, 2000, 150).round(),
            "top speed": random.uniform(5, 40, 150).round(2),
            "code": random.choice(["007", "12", "x"], 150),
        }
    )
    table["energy"] = table["mass"] * table["top speed"] ** 2 / 2
    table.to_csv("cars.csv", index=False)
    return table


def test_a_regression_is_scored_explained_saved_and_applied(fckan, cars):
    cars.assign(energy=cars["energy"].mask(cars.index == 3)).to_csv("cars.csv", index=False)
    status, output, errors = fckan("fit cars.csv --target energy --out run")
    assert status == 0 and output.startswith("Regression of energy")
    assert re.fullmatch(
        "note: .*left out rows 5, which have no target\nnote: .*names or ids.*'name'\n", errors
    )
    ours, linear = map(float, re.search(r"rows: ([\d.]+) \(linear baseline: ([\d.]+)", output).groups())
    assert ours > 0.99 > 0.95 > linear > 0.8
    assert re.search(r"%  top speed\n.*%  mass\n", output)
    assert re.search(r"energy = `top speed`\*\*2\*mass/2\n", Path("run/report.txt").read_text())
    assert all(
        Path("run", each).read_bytes().startswith(b"\x89PNG") for each in ("effects.png", "held_out.png")
    )

    new = cars[cars["code"] == "007"][::-1]
    new[["code", "top speed", "mass"]].rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",")
    status, output, errors = fckan("predict run new.csv")
    expected = fk.load("run/model.safetensors").predict(new.drop(columns="energy"))
    assert (status, errors) == (0, "")
    assert pd.read_csv(io.StringIO(output)).to_dict("list") == {"energy": pytest.approx(expected)}

    new.drop(columns="mass").to_csv("new.csv")
    assert "expected one column named 'mass'" in fckan("predict run new.csv")[2]
    assert "already holds a run" in fckan("fit cars.csv --target energy --out run")[2]


def test_classes_are_named_and_stay_text_in_a_spreadsheet(fckan, cars):
    labels = np.where(cars["mass"] > 1400, "=HEAVY()", r"$\light$")
    cars.assign(**{"@kind": labels}).to_csv("cars.csv", index=False)
    status, output, _ = fckan("fit cars.csv --target @kind --ignore energy --no-formula")
    assert status == 0 and output.startswith("Classification of @kind") and "energy" not in output
    found = pd.read_csv(io.StringIO(fckan("predict runs/cars-1 cars.csv")[1]))
    assert list(found) == ["'@kind", r"P($\light$)", "P(=HEAVY())"]
    assert (found["'@kind"] == np.char.replace(labels, "=", "'=")).mean() > 0.95


def test_a_model_saved_from_python_predicts_too(fckan, cars):
    X = cars[["mass", "top speed"]]
    model = FCKANRegressor(max_iter=3).fit(X.to_numpy(), np.c_[X["mass"], cars["energy"]])
    fk.save(model, "model")
    X.set_axis(["x1", "x2"], axis=1).to_csv("new.csv")
    found = pd.read_csv(io.StringIO(fckan("predict model new.csv")[1]))
    assert list(found) == ["y1", "y2"]
    assert found.to_numpy() == pytest.approx(model.predict(X.to_numpy()))


def test_discover_prints_the_law_and_its_runners_up(fckan, cars):
    status, output, _ = fckan("discover cars.csv --target energy --ignore code")
    assert status == 0
    assert re.match(r"energy = `top speed`\*\*2\*mass/2 ", output)
    assert output.count("LaTeX: ") > 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit cars.csv --target name", "column 'name': expected a target of numbers or classes"),
        ("fit cars.csv --target code --task regression", "column 'code', row .*got 'x'"),
        ("fit cars.csv --target energy --weight code", "column 'code', row .*got 'x'"),
        ("fit cars.csv --target energy --groups owner", "expected --groups to name a column"),
        ("fit cars.csv --target energy --increasing mass --decreasing mass", "got both"),
        ("fit cars.csv --target code --task classification --loss huber", "--loss only for a regression"),
        ("fit absent.csv --target energy", "absent.csv"),
        ("fit cars.csv --target energy --out cars.csv", "expected --out to be a folder"),
        ("discover cars.csv --target price", "expected one column named 'price'"),
        ("predict cars.csv cars.csv", "cannot load cars.csv"),
    ],
)
def test_a_fault_is_one_line_and_leaves_nothing(fckan, cars, arguments, message):
    status, output, errors = fckan(arguments)
    assert (status, output) == (1, "")
    assert re.fullmatch(f"error: .*{message}.*\n", errors)
    assert not Path("runs").exists()


def test_one_new_row_in_any_format_is_read_as_in_training(fckan):
    random = np.random.default_rng(0)
    zips, effects = np.array([2134, 2135, 2139, 10001, 10002, 94110]), np.array([5, -4, 3, -2, 6, 0])
    place = random.integers(6, size=150)
    typed = pd.DataFrame(
        {
            "zip": zips[place],
            "rate": random.integers(1, 40, 150) / 100,
            "cost": random.integers(500, 3000, 150),
            "sold": pd.Timestamp("2021-02-03") + pd.to_timedelta(np.arange(150), "D"),
        }
    )
    y = effects[place] + 10 * typed["rate"] + typed["cost"] / 1000
    text = pd.DataFrame(
        {
            "zip": typed["zip"].map("{:05}".format),
            "rate": typed["rate"].map("{:.0%}".format),
            "cost": typed["cost"].map("{:,}".format).str.replace(",", "."),
            "sold": typed["sold"].dt.strftime("%d/%m/%y"),
        }
    )
    text.assign(y=y).to_csv("sales.csv.gz", sep=";", decimal=",", index_label="Nr")
    status, output, _ = fckan("fit sales.csv.gz --target y --no-formula")
    assert status == 0 and float(re.search(r"rows: ([\d.]+)", output)[1]) > 0.99 and "Nr" not in output

    row = typed.index[(typed["zip"] < 10_000) & (typed["cost"] > 1000)][:1]
    text.loc[row].to_csv("text.csv", sep=";")
    typed.loc[row].to_csv("typed.csv")
    typed.loc[row].to_excel("typed.xlsx")
    typed.loc[row].to_parquet("typed.parquet")
    outputs = {fckan(f"predict runs/sales-1 {path}")[1] for path in ["text.csv", *Path().glob("typed.*")]}
    assert len(outputs) == 1
    assert float(outputs.pop().split()[1]) == pytest.approx(y[row].item(), abs=0.2)


def test_an_insurers_options_reach_the_model_and_its_predictions(fckan):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "Policy": [f"{k:020}" for k in range(400)],
            "age": random.uniform(20, 80, 400).round(),
            "zone": random.integers(1, 5, 400),
            "years": random.uniform(0.5, 3, 400).round(1),
        }
    )
    table["rate"] = random.poisson(table["years"] * 100 / table["age"]) / table["years"]
    table.to_csv("claims.csv", index=False)
    options = "--loss poisson --weight years --decreasing AGE --categorical zone --ignore Policy"
    status, output, _ = fckan(f"fit claims.csv --target rate {options} --no-formula --out run")
    assert status == 0 and "poisson deviance explained" in output
    model = fk.load("run/model.safetensors")
    assert (model.monotonic_cst, model.columns_[-1].kind) == ({"age": -1}, "category")

    table.loc[1, "age"] = -999
    table.loc[:1, "Policy"] = ["-3", "-12345678901234567891"]
    table.to_csv("new.csv", index=False)
    _, output, errors = fckan("predict run new.csv --keep Policy --keep rate --interval 0.8 --explain")
    assert re.fullmatch("note: column 'age': row 3 lies far outside.*-999.*\n", errors)
    found = pd.read_csv(io.StringIO(output), dtype={"Policy": str})
    assert list(found)[:6] == ["Policy", "rate (given)", "rate", "rate low", "rate high", "baseline"]
    assert found["Policy"].tolist() == table["Policy"].tolist()
    assert np.exp(found.iloc[:, 5:].sum(axis=1)).to_numpy() == pytest.approx(found["rate"].to_numpy())
    assert found["rate"] @ table["years"] == pytest.approx(table["rate"] @ table["years"], rel=0.01)


def test_a_kept_column_that_is_also_an_input_is_written_as_it_was_given(fckan):
    sizes = np.random.default_rng(0).uniform(1, 9, 60)
    lines = [f"{k:06};{size:.2f};{3 * size:.1f}".replace(".", ",") for k, size in enumerate(sizes)]
    Path("lots.csv").write_text("\n".join(["Lot;size;price", *lines]))
    assert fckan("fit lots.csv --target price --no-formula --out run")[0] == 0
    found = pd.read_csv(io.StringIO(fckan("predict run lots.csv --keep lot --keep size")[1]), dtype=str)
    assert found[["Lot", "size"]].to_numpy().tolist() == [line.split(";")[:2] for line in lines]
    assert found["price"].astype(float).to_numpy() == pytest.approx(3 * sizes, abs=0.3)


def test_kept_negative_numbers_keep_their_spelling_and_formulas_get_an_apostrophe(fckan):
    x = np.linspace(-3, 3, 40).round(2)
    pd.DataFrame({"x": x, "y": 2 * x}).to_csv("line.csv", index=False)
    assert fckan("fit line.csv --target y --no-formula --out run")[0] == 0
    numbers, formulas = ["-20%", "-1.234,50", "-007", "-1e5", "-$5"], ["-1+A1", "-A1", "-2-3", "=1"]
    Path("new.csv").write_text("\n".join(["x;note", *(f"-1,50;{cell}" for cell in numbers + formulas)]))
    found = pd.read_csv(io.StringIO(fckan("predict run new.csv --keep x --keep note")[1]), dtype=str)
    assert found["note"].tolist() == numbers + [f"'{cell}" for cell in formulas]
    assert set(found["x"]) == {"-1,50"} and found["y"].astype(float).to_numpy() == pytest.approx(-3, abs=0.1)


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="needs a path for a pipe")
def test_an_input_can_be_kept_from_a_piped_table(fckan):
    def piped(text):
        reader, writer = os.pipe()
        with open(reader, "rb"):
            os.write(writer, text.encode())
            os.close(writer)
            return fckan(f"predict run /dev/fd/{reader} --keep x")

    x = np.linspace(-3, 3, 40).round(2)
    pd.DataFrame({"x": x, "y": 2 * x}).to_csv("line.csv", index=False)
    assert fckan("fit line.csv --target y --no-formula --out run")[0] == 0
    found = pd.read_csv(io.StringIO(piped("x\n1.50\n2.00\n")[1]), dtype={"x": str})
    assert found["x"].tolist() == ["1.50", "2.00"] and found["y"].tolist() == pytest.approx([3, 4], abs=0.1)
    assert "cannot read /dev/fd/" in piped("z\n1\n")[2]


def test_evaluate_names_a_model_that_is_no_image_classifier(fckan):
    x = np.linspace(0, 1, 40)[:, None]
    for model in (FCKANRegressor().fit(x, x[:, 0]), fk.FCKANConv2d(1, 2, 3)):
        fk.save(model, "model.safetensors")
        status, _, errors = fckan("evaluate model.safetensors --data digits")
        assert status == 1 and f"from `fckan train`, got {type(model).__name__}" in errors


def test_balanced_classes_are_scored_as_balanced_beside_their_baselines(fckan):
    x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    pd.DataFrame({"x": x, "bad": x + noise > 2}).to_csv("loans.csv", index=False)
    output = fckan("fit loans.csv --target bad --class-weight balanced --no-formula")[1]
    scores = re.search(r"Balanced accuracy on .*: (\S+) \(linear baseline: (\S+)\)\n.* gets (\S+)", output)
    ours, linear, base = map(float, scores.groups())
    assert (ours, base) == pytest.approx((linear, 0.5), abs=0.05)


def test_a_panel_is_noted_and_then_scored_on_new_people_or_later_years(fckan):
    random, person = np.random.default_rng(0), np.repeat(np.arange(60), 8)
    table = pd.DataFrame({"year": np.tile(np.arange(2000, 2008), 60), "id": [f"p{k}" for k in person]})
    table["rich"] = random.normal(size=60)[person] + random.normal(0, 0.1, 480) > 0.5
    table.to_csv("panel.csv", index=False)

    def area_and_notes(options):
        status, output, errors = fckan(f"fit panel.csv --target rich --no-formula {options}")
        commonest = "(True|False)" if "balanced" in options else "False"  # balanced classes tie
        assert status == 0 and re.search(
            rf"always answering {commonest} gets 0\.[5-9]\d+\nLog-loss: 0", output
        )
        return float(re.search(r"AUC: ([\d.]+)", output)[1]), re.findall(r"pass (--\w+ \w+)", errors)

    assert area_and_notes("") == (pytest.approx(1, abs=0.03), ["--time year", "--groups id"])
    assert area_and_notes("--groups id --time year --class-weight balanced") == (
        pytest.approx(0.5, abs=0.1),
        [],
    )
