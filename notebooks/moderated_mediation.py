# %% [markdown]
# # Moderated mediation among factors
#
# In the SAPA project, 2,800 people answered items of the International Personality Item Pool (Goldberg 1999; Revelle,
# Wilt and Rosenthal 2010). The data are `bfi`, from the R package psych.
#
# Suppose that neurotic people are less warm towards others partly because they are less outgoing. Does diligence
# weaken that route? The answers were all given at one time, so the arrows are assumptions and not findings.
#
# Each factor has three items that are worded in one direction. `neurotic:diligent` is the product of two factors.

# %%
import tempfile
from pathlib import Path

import bayessem as bs

text = """
neurotic =~ N1 + N2 + N3
outgoing =~ E3 + E4 + E5
diligent =~ C1 + C2 + C3
warm =~ A2 + A3 + A5

outgoing ~ neurotic + diligent + neurotic:diligent
warm ~ outgoing + neurotic + diligent
"""
fit = bs.fit(text, bs.datasets.big_five(), std_lv=True, seed=1)
fit.diagram(standardized=True)

# %% [markdown]
# ## The effects at the moderator's mean
#
# With a product in the model, an effect holds only at the moderator's value beside it.

# %%
fit.effects("neurotic", "warm", standardized=True)

# %% [markdown]
# ## Do they depend on diligence?
#
# `std_lv` gives diligence an SD of 1, so these are the effects one SD below its mean, at it, and one SD above. The row
# `per SD of diligent` is the index of moderated mediation.

# %%
effects = fit.conditional_effects("neurotic", "warm", standardized=True)
effects

# %%
figure = fit.plot_slopes("neurotic")

# %% [markdown]
# The lines are nearly parallel. Diligent people are more outgoing and warmer, but neuroticism costs them about as much.
#
# ## Where is the indirect effect clearly negative?

# %%
fit.johnson_neyman("neurotic", "warm")

# %%
figure = fit.plot_johnson_neyman("neurotic", "warm")

# %% [markdown]
# The indirect effect is clearly negative from about one SD below the mean upwards, and unclear below that. It is
# tempting to call this moderation, and wrong: the band also widens where there are few people. The index answers that
# question, and its interval includes zero.

# %%
index = effects.loc["warm~neurotic: indirect per SD of diligent"]
assert index["lower"] < 0 < index["upper"]
index[["mean", "lower", "upper", "status"]]

# %% [markdown]
# So these data show a small indirect effect, and no sign that diligence weakens it.
#
# ## The report
#
# It holds the conditional effects and both plots.

# %%
report = fit.report(Path(tempfile.mkdtemp()) / "moderated_mediation.html", title="Neuroticism and warmth")
print(report.methods)
