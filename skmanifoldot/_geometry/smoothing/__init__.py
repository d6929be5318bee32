"""Continuous estimates of a function from its values at scattered nodes.

`shepard` weighs the nearest nodes by inverse distance, which is exact at the nodes. `interpolator` adapts
those weights to the data. `local_linear` fits a plane to the nearest nodes, and so smooths their values.
"""
