"""The general evaluator for rows that lie in several classifications, none of which holds another."""
