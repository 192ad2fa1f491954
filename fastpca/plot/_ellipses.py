"""An ellipse around each group of points."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Ellipse

from fastpca._core.types import Array
from fastpca.plot._colors import Groups
from fastpca.plot._style import BLUE

# Of a normal law in two dimensions, a share exp(-r²/2) lies more than r deviations out.
_DEVIATIONS = np.sqrt(-2 * np.log(0.05))


def draw_ellipses(ax: Axes, points: Array, groups: Groups | None) -> None:
    """With no groups, all the points are one. Fewer than three points have no ellipse."""
    groups = groups or Groups(np.zeros(len(points), int), [""], [BLUE], own=1)
    usable = ~np.isnan(points[:, 0])
    for code, color in enumerate(groups.colors[: groups.own]):
        if len(members := points[usable & (groups.codes == code)]) < 3:
            continue
        variances, directions = np.linalg.eigh(np.cov(members.T))
        width, height = 2 * _DEVIATIONS * np.sqrt(variances.clip(0))
        angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
        center = members.mean(axis=0, dtype=float)
        fill = to_rgba(color, 0.06 * (groups.own <= 6))
        ax.add_patch(Ellipse(tuple(center), width, height, angle=angle, ec=color, fc=fill, lw=1))
    ax.autoscale_view()
