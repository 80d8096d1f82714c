"""What a design can determine, before any fit and whatever the priors.

| To learn | Read |
|---|---|
| Which moments the data determine | `determined`, then `moments` (linear models), `witnesses` or `classes` |
| Those of a model in time | `series_witnesses` and `series_rows`; `distances` reads the design back from them |
| Those of a mixture | `classes`, by its rule or else by `class_patterns` |
| Their values | `evaluation`, then `witness_values`, or `series_values` and `processes`; `numeric` in floating point |
| Their rank | `null_space` and `finite_field`; `shapes` and `cells` where moments only bound it |
| Why a model is not identified | `causes`, `conventions`, `diagnoses`, `series_diagnoses`, `patterns` and `functions` |
| How to mend it | `repairs` and `redesigns`, which try the `changes` and `restrictions` on `drafts` |
| Both, for latent classes | `class_diagnoses`, `class_restrictions` and `class_redesigns` |
| A proof by textbook rules | `argument`, then `series_rules`, `stages`, `measurement`, `structure` and `half_treks` |
| Whether there is a second solution | `solutions`, `alternatives`, `aliases`, `equations` and `groebner` |
| What the data can and cannot test | `implications`, `instruments` and `assumptions` |
"""
