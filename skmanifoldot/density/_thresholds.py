"""Every threshold of the detector of jumps and poles.

They are calibrated together: after changing one, run examples/benchmarks/singularities.py, which prints the
false-alarm rate and the power. A gain is the deviance that a model saves over the trend alone, and a lead is
the difference between two gains.
"""

import numpy as np

# Support, ties and serial dependence ------------------------------------------------------------------------

# A spacing is a gap in the support when it is this many times the mean of the eight on either side.
# Chance makes fewer than one such spacing in a billion.
GAP_RATIO, GAP_NEIGHBOURS = 50, 8
# Ties come from rounding if this share of them has its two spacings within this ratio. Chance gives 0.38.
EVEN_SHARE, EVEN_RATIO = 0.6, 0.45
# Rows are a slow series if their ranks differ this many times more, in mean square, at this lag than at 1.
# The ratio is 1 for independent rows, and for independent samples that were joined end to end.
SLOW_RATIO, SLOW_LAG = 2.0, 16
# Rows that change direction at most this often are sorted, or are a function on a grid, and not a series.
GRID_TURNS = 8
# Fewer blocks of time leave the test too few degrees of freedom, and shorter ones depend on each other.
TIME_BLOCKS = 50

# Windows ----------------------------------------------------------------------------------------------------

# At the first scale that shows a step, a blur of one bin in this many is too small for any test to see.
WINDOW = 64
# With fewer bins, a trend and a shape leave too few degrees of freedom.
SMALLEST_WINDOW = 20
# Windows overlap by three quarters, so that every place is near the middle of one.
STRIDE = 16
# A jump needs this many bins on each side, or it could not be told from one odd bin.
MARGIN = 4
# The linear screen is cruder than the test, so it passes what is this many standard deviations short.
SCREEN_SLACK = 0.7
# A pole often shows its step before its slope. Windows up to this many times larger may change the kind.
REVISING_SCALES = 4
# A pole with this ratio of densities across it has a step, which places it better than its peak does.
ONE_SIDED_RATIO = 3

# Local models -----------------------------------------------------------------------------------------------

# A pole may lie this many bins behind the edge where it seems to be: its own bin is often mixed or dropped.
POLE_OFFSETS = (0.0, 0.25, 0.6)
# Half-widths of the smooth shapes, in bins. Up to the local one, they would look singular in coarser bins.
BLURS, LOCAL_BLUR = (1.5, 3.0, 6.0, 12.0), 6.0
# Next to a true pole, the spacings of fewer rows than this vary too much to show a blur.
FEWEST_BLURRED_ROWS = 10
# The error of a shape in one bin, as a share of the change in log density across it.
BIN_ERROR = 0.35
# Residual deviance per degree of freedom that chance stays under, in 39 of 40 full windows.
CHANCE_DISPERSION = 1.4

# Choice of a model ------------------------------------------------------------------------------------------

# Penalties on the gain of a pole for its free position, and for a step of its own.
INNER_POLE_PENALTY, ONE_SIDED_POLE_PENALTY = 4.0, 11.0
# A pole on one side must exceed the log density `MARGIN` bins away by this much, or it is a slope by a jump.
ONE_SIDED_RISE = 0.6
# The leads that a singular shape needs over the broad, the middling and the narrow smooth ones. The closer
# they resemble it, the smaller a lead it can have.
JUMP_LEADS, POLE_LEADS = (9.0, 2.0, -6.0), (9.0, 9.0, -4.0)
# The leads that a pole at an end needs over a blur there, and over a heavy tail at the other end.
END_LEAD, TAIL_LEAD = -4.0, 2.0
# A pole at an end must raise the log density this much over `MARGIN` bins, not merely correct the trend.
END_RISE = 0.3
# The lead with which a local smooth shape rules out a singularity at all coarser scales too.
SMOOTH_LEAD = 12.0
# The rows nearest a strong pole scatter more than the likelihood allows: by this share of its gain, over
# the rows in a bin.
POLE_SCATTER = 0.3

# The jump of a fold, given its pole -------------------------------------------------------------------------

# The mass within a depth of an end grows like its power 1/2 at a fold, and 1 or more at a finite density.
# This many rows put Hill's estimate on the right side of this bound 99 times in 100.
HILL_ROWS, POLE_POWER = 50, 0.7
# The gain that the jump needs, and its lead over the smooth shapes that span the window.
FOLD_GAIN, FOLD_LEAD = 6.0, 1.0
# Two branches that meet in a fold have much the same slope, so the second about doubles the density.
FOLD_RISE = np.log(1.5)
# A log density that falls by more than this over the range is a tail, which a step would only help to follow.
FOLD_TREND = 1.5
