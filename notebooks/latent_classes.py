# %% [markdown]
# # Latent classes, and how many the data can hold
#
# Stouffer and Toby (1951) put four dilemmas to 216 students. In each, a duty to a friend conflicts with a duty to
# society. An answer of 1 sides with society. The counts are those that Goodman (1974) analysed.

# %%
import itertools
import warnings

import numpy as np
import pandas as pd

import bayessem as bs

warnings.simplefilter("ignore", bs.BayesSEMWarning)  # each fit prints its verdict anyway
counts = [42, 23, 6, 25, 6, 24, 7, 38, 1, 4, 1, 6, 2, 9, 2, 20]
patterns = list(itertools.product([1, 0], repeat=4))
students = pd.DataFrame(np.repeat(patterns, counts, axis=0), columns=["A", "B", "C", "D"])
text = "A + B + C + D | t1"

# %% [markdown]
# ## One class or two?

# %%
found = bs.compare_classes(text, students, up_to=3, link="logit", seed=1)
found

# %%
two = found.fits[2]
figure = two.plot_profiles()

# %% [markdown]
# A little over a quarter of the students nearly always side with society. The others mostly side with the friend,
# except in dilemma A. Where a probability is near 1, the data do not say how near, so its threshold is `weak`.
#
# Each pattern of answers has its own probability of belonging to each class.

# %%
kinds = students.drop_duplicates()
kinds.join(two.class_probabilities(kinds)).round(2)

# %% [markdown]
# ## Three classes pass the counting rule, and are not identified

# %%
model = bs.Model(text, students, classes=3, link="logit")
model.identify()

# %% [markdown]
# With proper priors the sampler converges all the same, and a program that does not check would print the estimates.
# The orange curve holds values that fit these data exactly as well as the best. No sample of any size would choose a
# point on it. The cloud is wider than the curve, as 216 students also leave open which curve it is.

# %%
three = model.fit(seed=1)
print(three.bounds("share[1]"))
figure = three.plot_ridge("share[1]", "A|t1[3]")
