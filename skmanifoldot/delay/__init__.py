"""Windows of consecutive readings."""
