"""Classes of whole clusters, whose sum stands outside the programs of the levels."""
