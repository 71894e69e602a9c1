"""A model as the plain arrays that the minimiser reads. `derivatives` explains the frame and the terms."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.sem.model import COVARIANCE, MEAN, Model


class Layout(NamedTuple):
    """Where q parameters lie in G groups of m nodes, of which the first p are observed, and r are sources."""

    p: int
    has_means: bool  # whether the last observed node is the constant
    sources: np.ndarray  # (r,)
    fixed: np.ndarray  # (G, m + r, m), with each entry's offset at [group, v, u]
    u: np.ndarray  # (t,), each term's two columns of the frame. Unsigned, they index faster
    v: np.ndarray
    place: np.ndarray  # (t,), in the flattened `fixed`
    weight: np.ndarray  # (t,)
    parameter: np.ndarray  # (t,)
    firsts: np.ndarray  # (q,), one term of each parameter. No two are of the same entry
    others: np.ndarray  # the remaining terms
    ends: np.ndarray  # (G + 1,). Group g has the terms from ends[g] to ends[g + 1]
    simple: np.ndarray  # (G,), how many of a group's terms have a u that is a unit vector. They come first


@lru_cache(maxsize=32)
def layout_of(model: Model) -> Layout:
    """Number the nodes: the variables, the constant if there are means, and then the factors."""
    p, group = len(model.variables), model.group
    observed, m = p + model.has_means, len(model.nodes) + model.has_means
    u, v = (nodes + (nodes >= p) * model.has_means for nodes in (model.row, model.column))
    v = np.where(model.kind == MEAN, p, v)
    is_path = (model.kind != COVARIANCE) & model.nonzero
    sources = np.unique(v[is_path])
    v = np.where(is_path, m + np.searchsorted(sources, v), v)
    is_sink = np.arange(m + len(sources)) < observed
    is_sink[sources] = False
    u, v = np.where(is_sink[v] & ~is_sink[u], [v, u], [u, v])

    halved, fixed = np.where(model.is_variance, 0.5, 1.0), np.zeros((model.n_groups, m + len(sources), m))
    np.add.at(fixed, (group, v, u), model.offset * halved)
    fixed[:, p:observed, p:observed] = 0.5
    entry, parameter = model.weights.nonzero()
    order = np.lexsort([~is_sink[u[entry]], group[entry]])
    entry, parameter = entry[order], parameter[order]
    group, u, v, leads = group[entry], u[entry], v[entry], entry == model.leaders[parameter]
    return Layout(
        p=observed,
        has_means=model.has_means,
        sources=sources,
        fixed=fixed,
        u=u.astype(np.uint64),
        v=v.astype(np.uint64),
        place=np.ravel_multi_index((group, v, u), fixed.shape),
        weight=model.weights[entry, parameter] * halved[entry],
        parameter=parameter,
        firsts=np.flatnonzero(leads)[np.argsort(parameter[leads])],
        others=np.flatnonzero(~leads),
        ends=np.searchsorted(group, np.arange(model.n_groups + 1)),
        simple=np.bincount(group[is_sink[u]], minlength=model.n_groups),
    )
