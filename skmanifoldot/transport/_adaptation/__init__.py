"""The parts of domain adaptation: its metadata, the class shares, and the check of a batch's domain."""
