"""With constant coefficients, each of three levels is a set of linear equations."""

import pytest

import bayessem as bs


def test_the_closed_form_recovers_the_intercept_from_the_overall_mean():
    model = bs.Model("level: 1\n y ~ x\nlevel: 2\n y ~ w\nlevel: 3\n y ~ z", cluster=["class", "school"])
    solution = model.solve()
    assert (list(model.equations()), solution.constraints) == (["1", "2", "3"], [])
    moments = {"y~1[3]": 10 + 2 * 1 + 3 * 2 + 4 * 3}
    for level, (name, slope) in enumerate({"x": 2, "w": 3, "z": 4}.items(), 1):
        moments |= {f"{name}~1[{level}]": level, f"{name}~~{name}[{level}]": 1, f"y~~{name}[{level}]": slope}
    values = {solution.moments[name]: value for name, value in moments.items()}
    assert float(solution.formulas["y~1[3]"].subs(values)) == pytest.approx(10)
