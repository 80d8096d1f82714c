"""Equations as Brunner writes them."""

import pytest

import bayessem as bs

PLAIN = """Y1 = alpha1 + gamma1*X + epsilon1
Y2 = alpha2 + beta*Y1 + gamma2*X + epsilon2
W = nu1 + lambda1*X + e1
V1 = nu2 + lambda2*Y1 + e2
V2 = nu3 + lambda3*Y2 + e3
"""
TEX = r"""Y_1 &= \alpha_1 + \gamma_1 X + \epsilon_1 \\ Y_2 &= \alpha_2 + \beta Y_1 + \gamma_{2} \cdot X + \varepsilon_2
W &= \nu_1 + \lambda_1 X + e_1 \\ V_1 &= \nu_2 + \lambda_2 Y_1 + e_2 \\ V_2 &= \nu_3 + \lambda_3 Y_2 + e_3"""
GREEK = "Y₁ = α₁ + γ₁X + ϵ₁\r\nY₂ = α₂ + βY₁ + X*γ₂ + ε₂ # two\r\nW = ν1 + λ1 X + e1, V1 = ν2+λ2Y1+e2; V2 = ν3+λ3·Y2+e3"


@pytest.mark.parametrize("text", [PLAIN, TEX, GREEK])
def test_every_spelling_is_the_model_of_his_matrices(text):
    given = bs.Model.from_matrices(
        x=["X"],
        y=["Y1", "Y2"],
        d=["W", "V1", "V2"],
        alpha=["alpha1", "alpha2"],
        beta=[[0, 0], ["beta", 0]],
        gamma=["gamma1", "gamma2"],
        nu=["nu1", "nu2", "nu3"],
        lambda_=[["lambda1", 0, 0], [0, "lambda2", 0], [0, 0, "lambda3"]],
        mu_x=["mu"],
        phi_x=["phi"],
        psi=["psi1", "psi2"],
        omega=["omega1", "omega2", "omega3"],
    )
    moments = "\nE(X) = mu; Var(X) = phi; V(epsilon1) = psi1; Var(epsilon2) = psi2; E(e1) = 0\n"
    model = bs.Model(text + moments + "; ".join(f"Var(e{k}) = omega{k}" for k in (1, 2, 3)))
    assert set(model.equations().sympy) == set(given.equations().sympy)
    assert set(model.implied().sigma) == set(given.implied().sigma) and set(model.implied().mu) == set(
        given.implied().mu
    )
    assert "Taken as latent" in model.notes[-1]


def test_errors_covary_only_where_that_is_stated():
    text = "Y1 = gamma1*X + epsilon1; Y2 = gamma2*X + epsilon2"
    assert [
        bs.Model(own).implications().degrees_of_freedom for own in (text, f"{text}; Cov(epsilon1, epsilon2) = c")
    ] == [1, 0]


def test_an_e_does_not_silently_make_a_column_latent(holzinger):
    with pytest.raises(bs.BayesSEMError, match=r"the data have x1\. For a regression, name the error epsilon"):
        bs.Model("x4 = b0 + b1*x1 + e", holzinger)
    assert bs.Model.from_equations("x4 = x1 + e1; x5 = x1 + e2", holzinger, latent="x1").identify().identified


def test_equations_fit_as_lavaans_text_does(holzinger):
    typed = bs.Model.from_equations("x4 = b0 + b1*x1 - 0.2 x2 + e; twice := 2*b1", holzinger, latent=[]).fit(seed=1)
    written = bs.fit("x4 ~ b1*x1 + -0.2*x2", holzinger, seed=1)
    assert typed.draws("twice").mean() == pytest.approx(2 * written.draws("b1").mean(), abs=0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Y = b*X + epsilon\nY = c*Z + epsilon2", "line 2: 'Y' has an equation already"),
        ("Y = b*X + epsilon\nZ = c*X + epsilon", "line 2: an equation has one error of its own"),
        ("Y = alpha + beta + epsilon", "two intercepts"),
        ("Y = alpha - beta*X + epsilon", "'beta' is subtracted"),
        ("Y = beta*X^2 + epsilon", "is no term"),
        ("Y = beta*X*Z + epsilon", "is no term"),
        ("Y = beta*X + epsilon; Var(Y) = 1", "only exogenous variables and errors"),
        ("Y = beta*X + epsilon; X causes Y", "this is no equation"),
        ("y = x", "'=' is not an operator"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.Model(text)
