"""The scikit-learn estimator: a thin face on fitting, projecting and saving."""

import os
import warnings
from dataclasses import fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fastpca import _fit, _likelihood, _model_file
from fastpca._description import Description
from fastpca._model import Model
from fastpca._moments import Moments, merge
from fastpca._options import Options
from fastpca._plan import Plan
from fastpca._sources import open_source
from fastpca._sources.base import Source
from fastpca._transform import Projection, check_columns, matched
from fastpca._types import Array

_OPTION_NAMES = tuple(field.name for field in fields(Options))
_INCREMENTAL_SOLVERS = ("auto", "covariance_eigh", "full")
_FITTED = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "scale_",
    "n_components_",
    "n_samples_",
    "noise_variance_",
    "plan_",
    "residuals_",
)


class _NotIncremental(ValueError, AttributeError):
    """Also an AttributeError, so that `hasattr(pca, "partial_fit")` tells the truth."""


class _Seen(NamedTuple):
    """The rows so far, in the form that takes more."""

    moments: Moments
    plan: Plan
    data: Description
    incremental: bool
    """Whether `partial_fit` made it. A plain fit's moments are too large to be worth storing."""


class PCA(TransformerMixin, BaseEstimator):
    """Principal component analysis, for data of any shape and size.

    It replaces `sklearn.decomposition.PCA`. X may also be a table, a Dask or CuPy array, an
    iterator of row blocks, or a path, folder, glob or list of paths.

    Parameters
    ----------
    n_components : int, float, "mle" or None
        A count, a fraction of the variance to keep, Minka's estimate, or min(n, d).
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
        options, source = self._options(), open_source(X)
        fit = _fit.fit(source, options, sample_weight, checkpoint)
        _warn(fit.warning)
        seen = fit.moments and _Seen(fit.moments, fit.plan, source.description, False)
        self._reset(fit.model.width, fit.model.names, seen)
        return self._publish(fit.model, fit.plan)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None, **more: Any) -> Any:
        """Fit X and return its scores."""
        source = open_source(X)
        if not source.description.rereadable:
            raise ValueError(
                "fit_transform reads the data twice, and an iterator can be read only once. "
                "Call fit, then transform with a new iterator."
            )
        self.fit(source, y, sample_weight, **more)
        return Projection(self._current(), source, self._options()).result()

    @available_if(lambda self: self.svd_solver in _INCREMENTAL_SOLVERS)
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The result is that of one fit to all the rows so far."""
        options, source = self._options(), open_source(X)
        if self.__sklearn_is_fitted__():
            source = self._matched(source)
            if self._seen is None:
                raise ValueError(
                    "This model does not hold the covariance that more rows would be added to. "
                    "Build it with partial_fit from the first batch on."
                )
        moments, plan = _fit.batch_moments(source, options, sample_weight)
        return self._extend(_Seen(moments, plan, source.description, True))

    def merge(self, other: "PCA") -> "PCA":
        """Return a new model of both data sets, from two models built by `partial_fit`."""
        if not isinstance(other, PCA) or None in (getattr(p, "_seen", None) for p in (self, other)):
            raise ValueError("merge needs two models that were built by partial_fit.")
        assert self._seen
        assert other._seen
        ours, theirs = self._seen.data, other._seen.data
        check_columns(ours.names, ours.width, theirs.names, theirs.width)
        return clone(self)._extend(self._seen)._extend(other._seen)

    def explain(self, X: Any) -> Plan:
        """Return the plan for fitting X, before any work."""
        return _fit.explain(open_source(X), self._options())

    def transform(self, X: Any) -> Any:
        """Return the scores of X: lazily for Dask, on the device for CuPy, else as NumPy."""
        return Projection(self._current(), self._open(X), self._options()).result()

    def transform_to(self, X: Any, path: str | os.PathLike[str]) -> None:
        """Stream the scores of X to a .npy, Parquet, Zarr, HDF5 or CSV file."""
        Projection(self._current(), self._open(X), self._options()).write(path)

    def inverse_transform(self, X: Any) -> Any:
        """Return the rows that the scores X stand for, in the original units."""
        return Projection(self._current(), open_source(X), self._options(), inverse=True).result()

    def truncate(self, k_or_fraction: int | float) -> "PCA":
        """Return a new model with the leading components of this one, without refitting."""
        model = self._current().truncate(k_or_fraction)
        smaller = clone(self).set_params(n_components=model.count)
        smaller._reset(model.width, model.names, self._seen)
        return smaller._publish(model, self.plan_)

    def reconstruction_error(self, X: Any) -> float:
        """Return the squared projection error of X over its total variation, once standardised."""
        return _likelihood.reconstruction_error(self._current(), self._open(X), self._options())

    def score_samples(self, X: Any) -> Array:
        """Return each row's log-likelihood under probabilistic PCA."""
        return _likelihood.log_likelihoods(self._current(), self._open(X), self._options())

    def score(self, X: Any, y: Any = None) -> float:
        """Return the rows' mean log-likelihood under probabilistic PCA."""
        return float(np.nanmean(self.score_samples(X)))

    def get_covariance(self) -> Array:
        """Return the d x d covariance of probabilistic PCA, in the original units."""
        return _likelihood.covariance(self._current())

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance()`."""
        return _likelihood.precision(self._current())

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
        _model_file.save(self._saved(), path)

    @property
    def loadings_(self) -> Array:
        check_is_fitted(self)
        return self.components_.T * np.sqrt(self.explained_variance_)

    def __sklearn_is_fitted__(self) -> bool:
        return "_seen" in vars(self)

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
        if (name in _FITTED or name == "_model") and state.get("_seen") and "_model" not in state:
            moments, plan, data, _ = state["_seen"]
            fit = _fit.fit_moments(moments, plan, data, self._options())
            _warn(fit.warning)
            return getattr(self._publish(fit.model, plan), name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.get("_seen") and not state["_seen"].incremental:
            state["_seen"] = None
        return state

    def _options(self) -> Options:
        return Options(**{name: getattr(self, name) for name in _OPTION_NAMES})

    def _open(self, X: Any) -> Source:
        source = open_source(X)
        if source.description.rows == 0:
            raise ValueError("The input has 0 sample(s), while a minimum of 1 is required.")
        return self._matched(source)

    def _matched(self, source: Source) -> Source:
        known = getattr(self, "feature_names_in_", None)
        names = None if known is None else tuple(known)
        source = matched(names, self.n_features_in_, source)
        if names and not source.description.names:
            message = "X does not have valid feature names, but PCA was fitted with feature names"
            warnings.warn(message, stacklevel=4)
        return source

    def _extend(self, batch: _Seen) -> Self:
        if seen := vars(self).get("_seen"):
            rough = min(seen.plan, batch.plan, key=lambda plan: plan.products == "double")
            batch = _Seen(merge(seen.moments, batch.moments), rough, seen.data, True)
        elif not batch.moments.rows and self.missing != "drop":
            raise ValueError("The first batch has 0 sample(s), while a minimum of 1 is required.")
        self._reset(batch.data.width, batch.data.names, batch._replace(incremental=True))
        return self

    def _reset(self, width: int, names: tuple[str, ...] | None, seen: _Seen | None) -> None:
        for name in (*_FITTED, "_model", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self._seen, self.n_features_in_ = seen, width
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)

    def _publish(self, model: Model, plan: Plan) -> Self:
        dtype = model.components.dtype
        self._model, self.plan_ = model, plan
        self.components_ = model.components
        self.explained_variance_ = model.variances.astype(dtype)
        self.explained_variance_ratio_ = model.ratios.astype(dtype)
        self.singular_values_ = np.sqrt(model.variances * (model.weight - 1)).astype(dtype)
        self.mean_, self.scale_ = model.center.astype(dtype), model.scale.astype(dtype)
        self.noise_variance_ = dtype.type(model.noise_variance)
        self.n_components_, self.n_samples_ = model.count, model.rows
        if model.residuals is not None:
            self.residuals_ = model.residuals.astype(dtype)
        return self

    def _current(self) -> Model:
        """Return the model, with any edits to the attributes, such as a flipped sign."""
        check_is_fitted(self)
        model = self._model
        edits: dict[str, Any] = {
            "components": np.asarray(self.components_),
            "whiten": bool(self.whiten),
        }
        for field, exact, shown in (
            ("mean", model.center, self.mean_),
            ("scale", model.scale, self.scale_),
            ("variances", model.variances, self.explained_variance_),
        ):
            if not np.array_equal(exact.astype(model.components.dtype), shown):
                edits[field] = np.asarray(shown, np.float64)
        count = len(edits["components"])
        edits["variances"] = edits.get("variances", model.variances)[:count]
        return replace(model, negligible=model.negligible[:count], **edits)

    def _saved(self) -> _model_file.Saved:
        model, seen = self._current(), self._seen
        moments = seen.moments if seen and seen.incremental else None
        return _model_file.Saved(model, self._options(), self.plan_, moments)

    @classmethod
    def _from_saved(cls, saved: _model_file.Saved) -> Self:
        model, options, plan, moments = saved
        pca = cls(**{name: getattr(options, name) for name in _OPTION_NAMES})
        data = Description(None, model.width, model.components.dtype, "stream", model.names)
        pca._reset(model.width, model.names, moments and _Seen(moments, plan, data, True))
        return pca._publish(model, plan)


def load(path: str | os.PathLike[str]) -> PCA:
    """Read a model that `PCA.save` or `fastpca fit` wrote."""
    return PCA._from_saved(_model_file.load(path))


def _warn(message: str | None) -> None:
    if message:
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
