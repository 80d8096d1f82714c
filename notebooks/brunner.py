# %% [markdown]
# # The general structural equation model
#
# This lesson follows Jerry Brunner's slides "Structural Equation Models: The General Case" (STA431, 2023). By its end
# you can go between a diagram, equations and matrices, work out a covariance matrix, and check identifiability.
#
# A structural equation model is a set of regressions in which every variable is random, and the outcome of one may
# predict in the next. Its arrows claim influence. Whether its parameters can be learnt is never a given.

# %%
import sympy

import bayessem as bs

# %% [markdown]
# ## 1. Notation
#
# A path that leaves an exogenous variable is a γ, and one between endogenous variables is a β.

# %%
bs.Model("Y1 ~ X1 + X2; Y2 ~ Y1").equations()

# %% [markdown]
# ## 2. A path model with measurement error
#
# Now suppose that none of the three variables of a mediation model can be seen. Each has one noisy measurement. The
# general model has a part for the latent variables, $y = \alpha + \beta y + \Gamma x + \epsilon$, and a part for their
# measurement, $d = \nu + \Lambda F + e$, where $F$ stacks $x$ on $y$. The three inputs $x$, $\epsilon$ and $e$ are
# independent, with covariance matrices $\Phi_x$, $\Psi$ and $\Omega$.

# %%
original = bs.Model.from_matrices(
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
original.diagram(intercepts=True)

# %%
original.equations()

# %% [markdown]
# Six intercepts and means appear in only three expected values, and twelve more parameters in six covariances.

# %%
original.identify().explain()

# %% [markdown]
# ## 3. Surrogate models
#
# We believe the original model, but cannot learn its parameters. So we change variables until we reach a model that can
# be learnt, and keep a record of what its parameters mean. The first step measures each variable from its mean. The
# paths and covariances stay as they were, and the intercepts go.

# %%
centred = original.center()
centred.matrices()

# %% [markdown]
# The second step gives each latent variable the unit of its measurement.

# %%
rescaled = centred.rescale("loadings")
rescaled.meaning()

# %% [markdown]
# The new β is the old one times a ratio of unknown loadings. Its size is lost, and its sign is kept if higher scores
# mean more of each trait. Each step removed three flat directions:

# %%
[model.identify().deficiency for model in (original, centred, rescaled)]

# %% [markdown]
# ## 4. Observed variables in the latent model
#
# A variable that is measured without error needs no new theory. It is its own indicator, with a loading of 1 and a row
# of zeros in Ω. That makes Ω singular, which does no harm.

# %%
bs.Model("F =~ V1 + V2; F ~ X").center().matrices()

# %% [markdown]
# ## 5. The covariance matrix
#
# Move $\beta y$ to the left and invert: $y = (I - \beta)^{-1}(\Gamma x + \epsilon)$. So
#
# $$cov(y) = (I - \beta)^{-1} (\Gamma \Phi_x \Gamma^\top + \Psi) (I - \beta^\top)^{-1},$$
#
# and $cov(x, y) = \Phi_x \Gamma^\top (I - \beta^\top)^{-1}$. These blocks make $\Phi = cov(F)$, and then
# $\Sigma = \Lambda \Phi \Lambda^\top + \Omega$.

# %%
implied = centred.implied()
implied

# %% [markdown]
# The results are SymPy objects, so work by hand can be checked against them:

# %%
m = centred.matrices()
inverse = (sympy.eye(2) - m.beta).inv()
cov_y = inverse * (m.gamma * m.phi_x * m.gamma.T + m.psi) * inverse.T
assert sympy.expand(cov_y - implied.phi[1:, 1:]).is_zero_matrix
assert sympy.expand(m.lambda_ * implied.phi * m.lambda_.T + m.omega - implied.sigma).is_zero_matrix

# %% [markdown]
# ## 6. Does the inverse exist?
#
# It must, if the model is true. Were $I - \beta$ singular, some weights $a$ would make $a^\top (I - \beta) y$ zero in
# every case. But that sum equals $a^\top (\alpha + \Gamma x + \epsilon)$, whose variance is at least
# $a^\top \Psi a > 0$. So the values that make the determinant zero are a hole in the parameter space. Only feedback can
# open one.

# %%
loop = bs.Model("Y1 ~ beta1*Y2 + gamma1*X1; Y2 ~ beta2*Y1 + gamma2*X2; Y1 ~~ Y2")
loop.diagram()

# %%
sympy.Eq(loop.implied().determinant, 0)

# %% [markdown]
# ## 7. Proofs in two stages
#
# One hard problem splits into two easier ones: recover Λ, Φ and Ω from Σ, and recover β, Γ, $\Phi_x$ and Ψ from Φ. Each
# has rules that can be read off the diagram. Our surrogate still fails, as one measurement cannot tell a trait from its
# error. A second measurement of each variable mends that.

# %%
twice = bs.Model(rescaled.syntax + "\nX =~ 1*W2\nY1 =~ 1*V3\nY2 =~ 1*V4")
twice.diagram()

# %%
twice.identify().explain()

# %% [markdown]
# ## Exercises
#
# Answer on paper, then check with the call in brackets. To set more, `diagram(verdict=False)` draws a model without
# marking what is unidentified.
#
# 1. From the last diagram, write the equations, and say which exogenous variables covary. (`twice.equations()`)
# 2. Write the feedback model in matrices. (`loop.matrices()`)
# 3. Draw `"F =~ D1 + D2 + D3; Y ~ F + X; F ~~ X"`, and find Cov(D2, Y). (`diagram()`, `implied()`)
# 4. Is the feedback model identified? Is it still, once X2 also affects Y1? (`identify().explain()`)
# 5. Give the centred model's latent variables unit variances instead. Which signs survive?
#    (`centred.rescale("variances").meaning()`)

# %% [markdown]
# ## Worked answers
#
# **1.** Write one equation for each variable that an arrow enters: the sum of its causes, each times its coefficient,
# plus its error. X is the only exogenous variable. No two-headed arrow joins any errors, so nothing covaries.

# %%
twice.equations()

# %% [markdown]
# **2.** Row i of β holds the effects on Yi of the other Y, so its diagonal is zero. Γ is diagonal, as each X enters one
# equation. The errors covary, so Ψ is full.

# %%
loop.matrices()

# %% [markdown]
# **3.** With $D_2 = \lambda F + e_2$ and $Y = \gamma_1 F + \gamma_2 X + \epsilon$, the errors drop out:
# $Cov(D_2, Y) = \lambda (\gamma_1 \phi_{11} + \gamma_2 \phi_{12})$. The model can be typed just as it is written.

# %%
third = bs.Model("""
D1 = F + e1
D2 = lambda*F + e2
D3 = lambda3*F + e3
Y = gamma1*F + gamma2*X + epsilon
Var(F) = phi11; Cov(F, X) = phi12
""")
third.diagram()

# %%
third.implied()

# %% [markdown]
# **4.** Yes. X2 is left out of the first equation and X1 out of the second, so each equation has one instrument for its
# one endogenous predictor.

# %%
loop.solve()

# %% [markdown]
# Once X2 also affects Y1, the first equation has three predictors and two instruments. The second is still identified.

# %%
crowded = bs.Model(loop.syntax + "; Y1 ~ gamma3*X2")
crowded.identify().explain()

# %%
crowded.identify().still_identified

# %% [markdown]
# **5.** Each latent variable is divided by an SD, which is positive. So every loading and every path keeps its sign,
# and loses its size.

# %%
centred.rescale("variances").meaning()
