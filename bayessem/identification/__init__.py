"""What a design can determine, before any fit and whatever the priors.

| To learn | Read |
|---|---|
| Which moments the data determine | `determined`, then `moments` (linear models), `witnesses` or `classes` |
| Their values | `evaluation`, and `numeric` in floating point |
| Their rank | `null_space` and `finite_field`; `shapes` and `cells` where moments only bound it |
| Why a model is not identified | `causes`, `conventions`, `patterns` and `functions` |
| How to mend it | `repairs` and `redesigns`, which try the `changes` and `restrictions` on `drafts` |
| A proof by textbook rules | `argument`, then `stages`, `measurement`, `structure` and `half_treks` |
| Whether there is a second solution | `solutions`, `alternatives`, `equations` and `groebner` |
| What the data can and cannot test | `implications`, `instruments` and `assumptions` |
"""
