"""Timing one shape."""

from math import inf
from statistics import median

from fastpca import PCA
from fastpca._analysis.bench.race import timed, worst_error

from .peers import peers

_OURS = "fastpca"
_TOLERANCE = 1e-2
_ROUNDS, _ENOUGH_SECONDS, _LONG_ROUND = 7, 3, 10


def measure(shape, repeats=None):
    """Return the figures of one shape. Without `repeats`, long fits are repeated less."""
    X = shape.make()
    exact = shape.exact(X)
    fits = {_OURS: lambda: PCA(shape.k, progress=False).fit(X)}
    fits[_OURS]()
    warm_ups, notes = {}, {}
    for peer in peers(X, shape.k):
        if peer.at_least > min(warm_ups.values(), default=inf):
            notes[peer.name] = f"not run: needs over {peer.at_least:.2g} s"
            continue
        seconds, model = timed(peer.fit)
        if (error := worst_error(model.explained_variance_, exact)) <= _TOLERANCE:
            fits[peer.name], warm_ups[peer.name] = peer.fit, seconds
        else:
            notes[peer.name] = f"inaccurate: {error:.0e}, in {seconds:.2g} s"
    if not warm_ups:
        raise RuntimeError(f"No peer is accurate on {shape}: {notes}")
    for name, seconds in warm_ups.items():
        # The second is for whatever a first call loads.
        if seconds > 2 * min(warm_ups.values()) + 1:
            notes[name] = f"run once: {seconds:.2g} s"
            del fits[name]

    times, models = _in_turn(fits, repeats)
    medians = {name: median(each) for name, each in times.items()}
    peer = min(medians.keys() - {_OURS}, key=medians.get)
    plan = models[_OURS].plan_
    return {
        **shape._asdict(),
        "plan": f"{plan.backend}/{plan.solver}/{plan.products}/{plan.passes}",
        "seconds": medians[_OURS],
        "error": worst_error(models[_OURS].explained_variance_, exact),
        "peer": peer,
        "peer_seconds": medians[peer],
        "peer_error": worst_error(models[peer].explained_variance_, exact),
        "speedup": medians[peer] / medians[_OURS],
        "times": times,
        "other_peers": notes,
    }


def _in_turn(fits, repeats):
    """Time rounds of the fits. A peer leaves once its best time is twice another's worst."""
    times, models, running = {name: [] for name in fits}, {}, list(fits)
    for done in range(1, (repeats or _ROUNDS) + 1):
        for name in running:
            seconds, models[name] = timed(fits[name])
            times[name].append(seconds)
        spent = sum(map(sum, times.values()))
        if not repeats and spent > (_ENOUGH_SECONDS if done >= 3 else _LONG_ROUND * done):
            break
        if done >= 2:
            limit = 2 * min(max(times[name]) for name in running if name != _OURS)
            running = [name for name in running if name == _OURS or min(times[name]) <= limit]
    return times, models
