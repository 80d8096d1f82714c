# %% [markdown]
# # From "significant" to a tipping point
#
# Tal-Or, Cohen, Tsfati and Gunther (2010) showed 123 students an article about a coming sugar shortage. At random, some
# were told that it would be on the front page (`cond`). Each rated how much it would influence other people (`pmi`),
# and whether they would buy sugar themselves (`reaction`). Hayes's textbook made it a standard example.
#
# The moments below are those of the data set `Tal.Or` in the R package psych.

# %%
import bayessem as bs

moments = {
    "sample_cov": """
        1
        .1808  1
        .1603  .4465  1
    """,
    "names": ["cond", "pmi", "reaction"],
    "sample_sd": [0.5012, 1.3213, 1.5503],
    "n": 123,
}
text = """
pmi ~ a*cond
reaction ~ b*pmi + c*cond
indirect := a*b
total := c + a*b
"""
fit = bs.fit(text, seed=1, **moments)
fit.diagram()

# %%
fit.summary().loc[["indirect", "total"], ["mean", "lower", "upper"]]

# %%
fit.probability("indirect > 0")

# %% [markdown]
# The indirect effect is about 0.24. Hayes's bootstrap interval just excludes zero, which makes it "significant". Ours
# just reaches zero, and gives a positive effect a probability of 0.97. Either way, that leaves the larger doubt aside.
#
# ## Does the model fit?

# %%
fit.implications()

# %% [markdown]
# It would fit any data, so its fit is no evidence for it. The conclusion rests on assumptions instead.

# %%
fit.diagnose()

# %% [markdown]
# Random assignment secures those about `cond`. Nothing secures the one about `pmi` and `reaction`. An anxious person
# may both expect a run on sugar and join it.
#
# ## How wrong must that assumption be?

# %%
result = fit.what_if("pmi ~~ reaction", "indirect")
result.plot()

# %%
point = result.tipping_point
round(point, 2), round(point.lower, 2), round(point.upper, 2)

# %% [markdown]
# The effect vanishes if omitted causes make the two residuals correlate at about 0.43. One trait that explained 43% of
# each residual's variance would do it. A correlation of 0.2 would already halve the effect.
#
# ## Which other stories fit as well?

# %%
rivals = fit.model.equivalents(causes="cond")
rivals

# %% [markdown]
# In the first, people who mean to buy sugar assume that others will too. It has an indirect effect of its own:

# %%
reverse = bs.fit(rivals[0].syntax, seed=1, **moments)
reverse.effects("cond", "pmi")[["mean", "lower", "upper"]]

# %%
fit.model.nesting(reverse.model)

# %% [markdown]
# Only the total effect is the same in all three models, and that is what the experiment randomized. To tell the stories
# apart, a second experiment must set the mediator.
