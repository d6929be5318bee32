"""Maps that carry one distribution onto another."""
