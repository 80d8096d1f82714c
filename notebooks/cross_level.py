# %% [markdown]
# # A cross-level interaction
#
# The 1982 High School and Beyond survey tested 7,185 pupils in 160 American schools in mathematics. Raudenbush and Bryk
# (2002) made it the classic example of a multilevel model. The data are `MathAchieve`, from the R package nlme.
#
# Pupils from better-off homes score higher. Is that gap narrower in some schools than in others?
#
# ## How much do schools differ?

# %%
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

import bayessem as bs

pupils = bs.datasets.schools()
empty = bs.fit("level: 1\n math ~~ math\nlevel: 2\n math ~~ math", pupils, cluster="school", seed=1)
empty.icc()

# %% [markdown]
# About 18% of the variance lies between schools.
#
# ## A slope for each school
#
# `cses` is a pupil's socioeconomic status less the school's mean, `meanses`. So its slope compares pupils of one
# school, and the random intercept is the school's mean score. `rv("s")` lets that slope vary.

# %%
text = """
level: 1
  math ~ rv("s")*cses
level: 2
  math + s ~ meanses + catholic
  math ~~ s
"""
fit = bs.fit(text, pupils, cluster="school", seed=1)
fit

# %%
fit.diagram()

# %% [markdown]
# `s~catholic[2]` is the cross-level interaction. Among schools with the same mean status, the slope is about 1.6 points
# flatter in Catholic ones. Families choose their schools, so this need not be the schools' doing.

# %%
effects = fit.conditional_effects("cses", "math", "catholic")
assert effects.at["math~cses[1]: direct per unit of catholic", "upper"] < 0
effects

# %%
figure = fit.plot_slopes("cses", "math", "catholic")

# %% [markdown]
# ## Each school's own slope
#
# A school's estimate leans on the schools that are like it. The two predictors leave little of the slopes' variance, so
# the intervals are far narrower than those of 160 separate regressions would be.

# %%
own = fit.cluster_effects().join(pupils.groupby(pupils["school"].astype(str))[["meanses", "catholic"]].first())
figure, axes = plt.subplots(figsize=(7, 4))
for label, rows in own.groupby(own["catholic"].map({0: "Public", 1: "Catholic"})):
    errors = [rows["s"] - rows["s_lower"], rows["s_upper"] - rows["s"]]
    axes.errorbar(rows["meanses"], rows["s"], errors, fmt="o", markersize=3, linewidth=0.5, label=label)
axes.set(xlabel="The school's mean status", ylabel="Its slope, with a 95% interval")
legend = axes.legend()

# %% [markdown]
# ## Does it predict a new school better?
#
# Cross-validation leaves out one whole school at a time. The rival has one slope for all schools.

# %%
common = bs.fit("level: 1\n math ~ cses\nlevel: 2\n math ~ meanses + catholic", pupils, cluster="school", seed=1)
ranking = bs.compare({"slopes differ": fit, "one slope": common})
assert ranking.index[0] == "slopes differ"
ranking

# %% [markdown]
# ## The report

# %%
report = fit.report(Path(tempfile.mkdtemp()) / "cross_level.html", title="Status and mathematics in 160 schools")
print(report.methods)
