"""Every threshold of the detector of jumps and poles. `_local_models` defines a gain and a lead.

They are calibrated together: after changing one, run examples/benchmarks/singularities.py, which prints the
false-alarm rate and the power.
"""

# Support, ties and serial dependence ------------------------------------------------------------------------

# A spacing is a gap in the support when it is this many times the mean of the eight on either side.
# Chance makes fewer than one such spacing in a billion.
GAP_RATIO, GAP_NEIGHBOURS = 50, 8
# Ties are rounded values, and not copies of a row, if 60% of them lie between two spacings whose ratio is
# over 0.45. Rounding spaces values evenly; of exact values, only 38% pass.
EVEN_FRACTION, EVEN_RATIO = 0.6, 0.45
# Rows are a series if the variogram of their ranks varies by this factor up to this lag. It is level for
# independent rows, and for independent samples that were joined end to end.
VARIOGRAM_RATIO, LONGEST_LAG = 2.0, 16
# Rows that change direction at most this often are sorted, or are a function on a grid, and not a series.
GRID_TURNS = 8
# Fewer blocks of time leave the test too few degrees of freedom, and shorter ones depend on each other.
TIME_BLOCKS = 50

# Windows ----------------------------------------------------------------------------------------------------

# The bins in a window, and the fewest that leave a trend and a shape enough degrees of freedom.
WINDOW, SMALLEST_WINDOW = 64, 20
# Windows overlap by three quarters, so that every place is near the middle of one.
STRIDE = 16
# A jump needs this many bins on each side, or it could not be told from one odd bin.
MARGIN = 4
# The linear screen is cruder than the test, so it passes what is this many standard deviations short.
SCREEN_SLACK = 0.7
# A one-sided pole looks like a jump in fine bins. Bins up to this many times larger may change the kind.
REVISING_SCALES = 4

# Local models -----------------------------------------------------------------------------------------------

# A pole may lie this many bins behind the edge where it seems to be: its own bin is often mixed or dropped.
POLE_OFFSETS = (0.0, 0.25, 0.6)
# Half-widths of the smooth shapes, in bins. Up to the local one, they would look singular in coarser bins.
BLURS, LOCAL_BLUR = (1.5, 3.0, 6.0, 12.0), 6.0
# The mass that a tail may have beyond the window, in bins.
TAIL_MASSES = (0, 2, 6, 16, 48, 200)
# Next to a true pole, the spacings of fewer rows than this vary too much to show a blur.
FEWEST_BLURRED_ROWS = 10
# The error of a shape in one bin, as a fraction of the change in log density across it.
BIN_ERROR = 0.25

# Choice of a model ------------------------------------------------------------------------------------------

# Penalties on the gain of a pole for its free position, and for a step of its own.
INNER_POLE_PENALTY, ONE_SIDED_POLE_PENALTY = 4.0, 11.0
# A pole on one side must exceed the log density `MARGIN` bins away by this much, or it is a slope by a jump.
ONE_SIDED_RISE = 0.6
# The leads that a singular shape needs over three kinds of blur: wider than `LOCAL_BLUR`, as wide, and
# narrower. A narrow blur looks like the singularity itself, so it may even fit a little better.
JUMP_LEADS, POLE_LEADS = (9.0, 2.0, -6.0), (9.0, 9.0, -4.0)
# The leads that a pole at an end needs over a blur, and over a tail toward the other end.
END_BLUR_LEAD, END_TAIL_LEAD = -4.0, 6.0
# A pole at an end must raise the log density this much over `MARGIN` bins, not merely correct the trend.
END_RISE = 0.3
# The lead with which a local smooth shape rules out a singularity at all coarser scales too.
SMOOTH_LEAD = 12.0
# Next to a strong pole, rows scatter more than the likelihood allows. So that lead grows by this fraction of
# the pole's gain, divided by the rows in a bin.
POLE_SCATTER = 0.3

# The jump of a fold, given its pole -------------------------------------------------------------------------

# The mass within a depth of an end grows like its power 1/2 at a fold, and 1 or more at a finite density.
# This many rows put Hill's estimate on the right side of this bound 99 times in 100.
HILL_ROWS, POLE_POWER = 50, 0.7
# The prior of a fold: the ratios of its densities at the jump, which is 2 if its branches are equally steep,
# and the standard deviation of the trend's change in log density over the whole range.
FOLD_RATIOS, FOLD_TREND = (2.0, 2.5, 3.2), 0.6
# The highest degree of the smooth rivals, and the lead that a fold needs over them, about 1 in 400 by chance.
FOLD_RIVAL_DEGREE, FOLD_LEAD = 4, -1.0
# In a series, the jump must also recur between blocks of time, with this p-value.
FOLD_RECURRENCE = 0.01
