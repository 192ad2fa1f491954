"""The scikit-learn estimator: a thin face on fitting, projecting and saving."""

import os
import warnings
from dataclasses import fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fastpca import _attributes, _fit, _likelihood
from fastpca._sources import open_source
from fastpca._sources.base import Source
from fastpca._storage import model_file
from fastpca._transform import Projection, check_columns, matched
from fastpca._values.columns import check_moments, too_few_rows
from fastpca._values.description import Description
from fastpca._values.model import Model, is_single
from fastpca._values.moments import Moments, merge
from fastpca._values.options import Options
from fastpca._values.plan import Plan
from fastpca._values.spectrum import NOISE
from fastpca._values.types import Array

_OPTION_NAMES = tuple(field.name for field in fields(Options))
_SEVERAL_PASSES = ("gram", "randomized", "arpack")
_SOLVED = (*_attributes.NAMES, "plan_", "_model")
_DENSITY = ("explained_variance_", "noise_variance_")


class _NotIncremental(ValueError, AttributeError):
    """Also an AttributeError, so that `hasattr(pca, "partial_fit")` tells the truth."""


class _Seen(NamedTuple):
    """The rows so far, in the form that takes more."""

    moments: Moments
    plan: Plan
    data: Description
    options: Options
    """As they were when the last rows came, so that a late solve gives what a prompt one would."""
    incremental: bool
    """Whether `partial_fit` made it. A plain fit's moments are too large to be worth storing."""


class PCA(TransformerMixin, BaseEstimator):
    """Principal component analysis, for data of any shape and size.

    It replaces `sklearn.decomposition.PCA`. X may also be a table, a Dask or CuPy array, an
    iterator of row blocks, or a path, folder, glob or list of paths.

    Parameters
    ----------
    n_components : int, float, "mle" or None
        A count from 0, a fraction of the variance to keep, Minka's estimate, or min(n, d).
    backend : {"auto", "numpy", "numba", "dask", "cupy"}
        The environment variable FASTPCA_BACKEND replaces "auto".
    svd_solver : {"auto", "covariance_eigh", "gram", "full", "randomized", "arpack"}
    center : bool
        False gives a truncated SVD.
    scale : {None, "std", "range"}
        Divide each column by its standard deviation (divisor n - 1) or by max - min.
    whiten : bool
        Give the scores unit variance. Components with no variance score zero.
    precision : {"auto", "double", "fast"}
        Products in the input's precision, in float64, or rounded for speed (1e-3).
    missing : {"error", "drop", "mean"}
        Refuse NaN, leave its row out (such a row scores NaN), or fill in the column's mean.
    memory_limit : int, str or None
        Bytes, text such as "2GB", or a share of what is free.
    progress : "auto" or bool
        "auto" shows a bar on long work at a terminal or in a notebook.
    tol : float
        The relative error at which iterative solvers stop; 0 means their default.
    iterated_power : "auto" or int
        An int fixes the randomized solver's number of iterations.
    n_oversamples : int
        The least number of vectors that the randomized solver carries beyond k.
    random_state : int, random generator or None
        Seeds the iterative solvers. None is a fixed seed.
    copy, power_iteration_normalizer
        Accepted for scikit-learn's sake. The input is never modified.

    Attributes
    ----------
    components_ : ndarray of shape (k, d)
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray of shape (k,)
    mean_, scale_ : ndarray of shape (d,)
        What is subtracted from each column, and what it is then divided by.
    loadings_ : ndarray of shape (d, k)
        The components times their standard deviations.
    residuals_ : ndarray of shape (k,)
        |C·v - λ·v| / λ for each component. Iterative solvers only.
    plan_ : Plan
        The `backend`, `solver`, `passes`, `peak_bytes` and `reason` of the fit.
    n_components_, n_samples_, n_features_in_, feature_names_in_, noise_variance_
        As in scikit-learn.
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        backend: str = "auto",
        svd_solver: str = "auto",
        center: bool = True,
        scale: str | None = None,
        whiten: bool = False,
        precision: str = "auto",
        missing: str = "error",
        memory_limit: int | str | None = None,
        progress: bool | str = "auto",
        tol: float = 0.0,
        random_state: Any = None,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        copy: bool = True,
    ) -> None:
        self.n_components = n_components
        self.backend = backend
        self.svd_solver = svd_solver
        self.center = center
        self.scale = scale
        self.whiten = whiten
        self.precision = precision
        self.missing = missing
        self.memory_limit = memory_limit
        self.progress = progress
        self.tol = tol
        self.random_state = random_state
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.copy = copy

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Find the principal components of X. A weight of 2 equals the row twice.

        With a `checkpoint` file, a fit over files that is killed resumes where it stopped.
        """
        return self._fit(open_source(X), sample_weight, checkpoint)

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Any:
        """Fit X and return its scores."""
        source = open_source(X)
        if not source.description.rereadable:
            raise ValueError(
                "fit_transform reads the data twice, and an iterator can be read only once. "
                "Call fit, then transform with a new iterator."
            )
        return self._fit(source, sample_weight, checkpoint)._scores(source)

    @available_if(lambda self: self.svd_solver not in _SEVERAL_PASSES)
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The result is that of one fit to all the rows so far."""
        options, source = self._options(), open_source(X)
        if seen := vars(self).get("_seen"):
            source = self._matched(seen.data.names, seen.data.width, source)
        elif self.__sklearn_is_fitted__():
            raise ValueError(
                "This model does not hold the covariance that more rows would be added to. "
                "Build it with partial_fit from the first batch on."
            )
        elif source.description.rows == 0:
            raise ValueError("The first batch has 0 sample(s), while a minimum of 1 is required.")
        moments, plan = _fit.batch_moments(source, options, sample_weight)
        batch = _Seen(moments, plan, source.description, options, True)
        return self._reset(_joined(seen, batch, options) if seen else batch)

    def merge(self, other: "PCA") -> "PCA":
        """Return a new model of both data sets, from two models built by `partial_fit`.

        It has this model's settings.
        """
        ours, theirs = (getattr(pca, "_seen", None) for pca in (self, other))
        if ours is None or theirs is None:
            raise ValueError("merge needs two models that were built by partial_fit.")
        check_columns(ours.data.names, ours.data.width, theirs.data.names, theirs.data.width)
        return clone(self)._reset(_joined(ours, theirs, self._options()))

    def explain(self, X: Any) -> Plan:
        """Return the plan for fitting X, before any work."""
        return _fit.explain(open_source(X), self._options())

    def transform(self, X: Any) -> Any:
        """Return the scores of X: lazily for Dask, on the device for CuPy, else as NumPy."""
        return self._scores(self._open(X))

    def transform_to(self, X: Any, path: str | os.PathLike[str]) -> None:
        """Stream the scores of X to a .npy, Parquet, Zarr, HDF5 or CSV file."""
        Projection(self._current(), self._open(X), self._options()).write(path)

    def inverse_transform(self, X: Any) -> Any:
        """Return the rows that the scores X stand for, in the original units."""
        return Projection(self._current(), open_source(X), self._options(), inverse=True).result()

    def truncate(self, k_or_fraction: int | float) -> "PCA":
        """Return a new model with the leading components of this one, without refitting."""
        model = self._current("plan_").truncate(k_or_fraction)
        smaller = clone(self).set_params(n_components=model.count)
        return smaller._reset(self._seen, model, self.plan_)

    def reconstruction_error(self, X: Any) -> float:
        """Return the squared projection error of X over its total variation, once standardised."""
        return _likelihood.reconstruction_error(self._current(), self._open(X), self._options())

    def score_samples(self, X: Any) -> Array:
        """Return each row's log-likelihood under probabilistic PCA."""
        return _likelihood.log_likelihoods(self._current(*_DENSITY), self._open(X), self._options())

    def score(self, X: Any, y: Any = None) -> float:
        """Return the rows' mean log-likelihood under probabilistic PCA."""
        return float(np.nanmean(self.score_samples(X)))

    def get_covariance(self) -> Array:
        """Return the d x d covariance of probabilistic PCA, in the original units."""
        return _likelihood.covariance(self._current(*_DENSITY))

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance()`."""
        return _likelihood.precision(self._current(*_DENSITY))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the scores' names: pca0, pca1 and so on."""
        model = self._current()
        if input_features is not None:
            if model.names and tuple(input_features) != model.names:
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(input_features) != model.width:
                raise ValueError(
                    f"input_features should have length equal to number of features "
                    f"({model.width}), got {len(input_features)}"
                )
        return np.array(model.score_names, dtype=object)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one .npz file, which `fastpca.load` reads."""
        model_file.save(self._saved(), path)

    @property
    def loadings_(self) -> Array:
        return self.components_.T * np.sqrt(self.explained_variance_)

    def __sklearn_is_fitted__(self) -> bool:
        seen = vars(self).get("_seen")
        return "components_" in vars(self) or bool(seen and not too_few_rows(seen.moments))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def __getattr__(self, name: str) -> Any:
        if name == "partial_fit":
            raise _NotIncremental(
                f"partial_fit sees each row once, and svd_solver={self.svd_solver!r} reads the "
                "data several times. Use svd_solver='covariance_eigh', 'full' or 'auto'."
            )
        # partial_fit leaves the O(d³) eigensolve until a result is asked for.
        state = vars(self)
        if name in (*_SOLVED, "loadings_") and state.get("_seen") and "_model" not in state:
            self._solve(state["_seen"])
            return getattr(self, name)
        if name in state:  # Another thread has just solved it.
            return state[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.get("_seen") and not state["_seen"].incremental:
            state["_seen"] = None
        return state

    def _options(self) -> Options:
        settings = {name: getattr(self, name) for name in _OPTION_NAMES}
        if self._keeps_nothing():
            settings["n_components"] = 1
        return Options(**settings)

    def _keeps_nothing(self) -> bool:
        """Whether the model is to be its noise alone. Solvers find one component all the same."""
        wanted = self.n_components
        return isinstance(wanted, int | np.integer) and wanted is not False and wanted == 0

    def _fit(self, source: Source, sample_weight: Any, checkpoint: Any) -> Self:
        options = self._options()
        fit = _fit.fit(source, options, sample_weight, checkpoint)
        _warn(fit.warning)
        seen = fit.moments and _Seen(fit.moments, fit.plan, source.description, options, False)
        model = fit.model.leading(0) if self._keeps_nothing() else fit.model
        return self._reset(seen, model, fit.plan)

    def _solve(self, seen: _Seen) -> None:
        if cause := too_few_rows(seen.moments):
            raise NotFittedError(cause)
        try:
            fit = _fit.fit_moments(seen.moments, seen.plan, seen.data, seen.options)
        except ValueError as error:
            # Also an AttributeError, so that hasattr and a notebook's display survive it.
            raise NotFittedError(str(error)) from error
        _warn(fit.warning)
        model = fit.model.leading(0) if self._keeps_nothing() else fit.model
        solved = {**_attributes.of(model), "plan_": seen.plan, "_model": model}
        # In one step, for other threads' sake, and keeping what was assigned meanwhile.
        self.__dict__.update(solved | self.__dict__)

    def _reset(
        self, seen: _Seen | None, model: Model | None = None, plan: Plan | None = None
    ) -> Self:
        """Forget the last fit. With no model, one is solved from `seen` when it is asked for."""
        state, columns = self.__dict__, model or (seen and seen.data)
        assert columns
        for name in (*_SOLVED, "feature_names_in_"):
            state.pop(name, None)
        self._seen, self.n_features_in_ = seen, columns.width
        if columns.names is not None:
            self.feature_names_in_ = np.array(columns.names, dtype=object)
        if model:
            state.update(_attributes.of(model), plan_=plan, _model=model)
        return self

    def _current(self, *needed: str) -> Model:
        """Return the model, with any edits to the attributes, such as a flipped sign."""
        fitted = self._model if vars(self).get("_seen") else vars(self).get("_model")
        if fitted is None:
            whitening = ["explained_variance_"] if self.whiten else []
            check_is_fitted(self, ["components_", "mean_", *whitening, *needed])
        return _attributes.to_model(vars(self), fitted, whiten=bool(self.whiten))

    def _scores(self, source: Source) -> Any:
        model, options = self._current(), self._options()
        if model.count:
            return Projection(model, source, options).result()
        # One component of zeros still checks the rows, and answers in the input's kind.
        blank = replace(model, components=np.zeros((1, model.width)), whiten=False)
        return Projection(blank, source, options).result()[:, :0]

    def _open(self, X: Any) -> Source:
        model = vars(self).get("_model") or self._current()
        source = open_source(X)
        if source.description.rows == 0:
            raise ValueError("The input has 0 sample(s), while a minimum of 1 is required.")
        return self._matched(model.names, model.width, source)

    def _matched(self, names: tuple[str, ...] | None, width: int, source: Source) -> Source:
        source = matched(names, width, source)
        message = None
        if names and not source.description.names:
            message = "X does not have valid feature names, but PCA was fitted with feature names"
        elif source.description.names and not names and not source.files:
            message = "X has feature names, but PCA was fitted without feature names"
        if message:
            warnings.warn(message, stacklevel=4)
        return source

    def _saved(self) -> model_file.Saved:
        model, seen = self._current("plan_"), self._seen
        moments = seen.moments if seen and seen.incremental else None
        return model_file.Saved(model, self._options(), self.plan_, moments)

    @classmethod
    def _from_saved(cls, saved: model_file.Saved) -> Self:
        model, options, plan, moments = saved
        pca = cls(**{name: getattr(options, name) for name in _OPTION_NAMES})
        if not model.count:
            pca.n_components = 0
        data = Description(None, model.width, model.components.dtype, "stream", model.names)
        return pca._reset(moments and _Seen(moments, plan, data, options, True), model, plan)


def load(path: str | os.PathLike[str]) -> PCA:
    """Read a model that `PCA.save` or `fastpca fit` wrote."""
    return PCA._from_saved(model_file.load(path))


def _joined(first: _Seen, second: _Seen, options: Options) -> _Seen:
    """Return the rows of both, or refuse now what could never be solved."""
    with np.errstate(over="ignore", invalid="ignore"):
        moments = merge(first.moments, second.moments)
        check_moments(moments, options)
    rougher = max(first.plan, second.plan, key=lambda plan: NOISE[plan.products])
    data = first.data
    if is_single(data.dtype) and not is_single(second.data.dtype):
        data = replace(data, dtype=second.data.dtype)
    return _Seen(moments, rougher, data, options, True)


def _warn(message: str | None) -> None:
    if message:
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
