# %% [markdown]
# # From exploratory to confirmatory factors
#
# Fifteen items of the SAPA project were written for agreeableness (A), extraversion (E) and neuroticism (N). We explore
# them in one half of the sample, and test what we find in the other.

# %%
import bayessem as bs

items = [f"{scale}{k}" for scale in "AEN" for k in range(1, 6)]
people = bs.datasets.big_five()
first, second = people.iloc[::2], people.iloc[1::2]

# %% [markdown]
# ## How many factors?

# %%
found = bs.compare_factors(items, first, up_to=4, seed=1)
found

# %% [markdown]
# The gains are large up to three factors, and far smaller for the fourth. With 1,400 people even a minor factor
# predicts measurably better, so the choice also rests on what the factors mean. We read three.

# %%
explored = found.fits[3]
figure = explored.plot_loadings()

# %% [markdown]
# The three scales come back, with reversed items such as A1, E1 and E2. A few items load on two factors.
#
# ## The rotation is a choice
#
# Another criterion moves the cross-loadings and the factors' correlations, and fits exactly as well.

# %%
names = ["f1~~f2", "f1~~f3", "f2~~f3"]
for rotation in ("geomin", "oblimin"):
    print(rotation, explored.rotate(rotation).summary().loc[names, "mean"].round(2).to_dict())

# %% [markdown]
# ## Confirm in the other half
#
# The strict model gives each item one factor. The second adds the loadings that were beyond 0.25 in the first half, and
# lists each factor's strongest item first, as its marker.

# %%
loadings = explored.loadings().table.abs()
chosen = {factor: own[own > 0.25].sort_values(ascending=False).index for factor, own in loadings.items()}
explored_text = "\n".join(f"{factor} =~ {' + '.join(own)}" for factor, own in chosen.items())
strict_text = "A =~ A3 + A1 + A2 + A4 + A5\nE =~ E4 + E1 + E2 + E3 + E5\nN =~ N1 + N2 + N3 + N4 + N5"
print(explored_text)

# %%
fits = {"strict": bs.fit(strict_text, second, seed=1), "with cross-loadings": bs.fit(explored_text, second, seed=1)}
bs.compare(fits)[["elpd_diff", "dse"]].round(1)

# %%
fits["with cross-loadings"].measures()

# %% [markdown]
# The cross-loadings hold up in people who played no part in finding them. Misfit remains, as is usual for personality
# items. `omitted_paths()` shows where.
