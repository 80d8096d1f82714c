"""The general evaluator's lowest level where rows are the occasions of series: a loop with a carried state."""
