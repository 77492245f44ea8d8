"""Annealing as scikit-learn estimators. This is the only module that imports scikit-learn."""

import numbers
from typing import Any, ClassVar, Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from alphamp.info import inputs
from alphamp.info.annealing.cloud import sample_of
from alphamp.info.annealing.clustering import design


def _bucket(size: int, least: int) -> int:
    """The next size of the form 2^k or 1.5 * 2^k, so that similar inputs share a compilation."""
    step = 2 ** max(size.bit_length() - 2, 0)
    return max(least, -(-size // step) * step)


class _Clusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    _dial: ClassVar[str]  # the parameter that prices the rate
    n_clusters: int
    random_state: Any

    def _price(self) -> float:
        return float(inputs.non_negative(getattr(self, self._dial), self._dial, (), True))

    def _is_hard(self) -> bool:
        return self._dial == "price" or self._price() == 0

    def _checked(self, points: Any, reset: bool) -> np.ndarray:
        options: Any = {"accept_sparse": "csr", "dtype": [np.float64, np.float32], "reset": reset}
        checked: Any = validate_data(self, points, **options)
        dense = inputs.real_array(checked, "X", ("samples", "features"))
        return dense.astype(checked.dtype, copy=False)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        points, clusters = self._checked(X, reset=True), inputs.count(self.n_clusters, "n_clusters")
        weights = np.ones(len(points)) if sample_weight is None else sample_weight
        if isinstance(weights, numbers.Real):
            weights = np.full(len(points), weights)
        weights = inputs.real_array(weights, "sample_weight", ("samples",))
        if len(weights) != len(points):
            raise ValueError(f"X has {len(points)} samples but sample_weight has {len(weights)}")
        if not weights.any():
            raise ValueError("sample_weight must not be all zero")
        inputs.check_masses(weights, "sample_weight")

        # With copies counted, a weight of 2 is a repeated point to the last digit.
        distinct, copies = np.unique(points[weights > 0], axis=0, return_inverse=True)
        counts = np.bincount(copies.ravel(), weights[weights > 0])
        (rows, features), origin = distinct.shape, distinct.mean(0, dtype=np.float64)
        is_small = rows <= 256 and features <= 32
        shape = (256, 32) if is_small else (_bucket(rows, 256), features)
        padded = np.pad(distinct - origin, ((0, shape[0] - rows), (0, shape[1] - features)))
        sample = sample_of(padded, np.pad(counts, (0, shape[0] - rows)), True)
        key = np.zeros(2, np.uint32)
        if self.random_state is not None:
            key = check_random_state(self.random_state).randint(2**32, size=2, dtype=np.uint32)
        price, slots = inputs.narrowed(np.array(self._price())), _bucket(clusters, 8)
        found = design(
            sample, clusters, price, self._is_hard(), key, inputs.DEFAULT_SOLVER, True, slots
        )

        masses = np.asarray(found.masses, np.float64)
        centres = (np.asarray(found.offsets, np.float64) + sample.origin)[masses > 0, :features]
        self.cluster_centers_ = (origin + centres).astype(points.dtype)
        self.masses_ = masses[masses > 0] / masses.sum()
        splits = np.asarray(found.critical_temperatures)
        self.critical_temperatures_ = splits[splits > 0]
        self.n_clusters_ = self._n_features_out = len(centres)
        self.labels_ = self._costs(points).argmin(1)
        self.inertia_ = float(
            weights @ ((points - self.cluster_centers_[self.labels_]) ** 2).sum(1)
        )
        return self

    def _costs(self, points: np.ndarray) -> np.ndarray:
        distances = cdist(points, self.cluster_centers_, "sqeuclidean")
        return distances - min(self._price(), 1e300) * np.log(self.masses_)

    def _fitted_input(self, points: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._checked(points, reset=False)

    def predict(self, X: Any) -> np.ndarray:
        """Each sample's most probable cluster."""
        return self._costs(self._fitted_input(X)).argmin(1)

    def transform(self, X: Any) -> np.ndarray:
        """Each sample's distance to each centre."""
        points = self._fitted_input(X)
        return cdist(points, self.cluster_centers_).astype(points.dtype)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the summed cost of the samples' clusters; at a price of 0, minus the inertia."""
        costs = self._costs(self._fitted_input(X)).min(1)
        return -float(np.sum(costs if sample_weight is None else costs * sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags: Any = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class AnnealedKMeans(_Clusterer):
    """`anneal` in place of `KMeans`: one run, with no restarts to choose.

    Args:
        n_clusters: the most there may be.
        temperature: where to stop, in units of squared distance. Above 0 the clusters are soft.
        random_state: breaks symmetries. None gives the same result every time.

    Attributes:
        cluster_centers_, masses_: of the `n_clusters_` clusters in use.
        labels_, inertia_: as for `KMeans`.
        critical_temperatures_: where each split happened.
    """

    _dial = "temperature"

    def __init__(
        self, n_clusters: int = 8, *, temperature: float = 0.0, random_state: Any = None
    ) -> None:
        self.n_clusters, self.temperature, self.random_state = n_clusters, temperature, random_state

    def memberships(self, X: Any) -> np.ndarray:
        """The probability of each cluster, for each sample."""
        costs = self._costs(self._fitted_input(X))
        if self._is_hard():
            return np.eye(self.n_clusters_)[costs.argmin(1)]
        return softmax(-costs / min(self._price(), 1e300), axis=1)


class EntropyConstrainedKMeans(_Clusterer):
    """`entropy_constrained_quantiser`: each nat must save `price` in squared distance.

    The price thus chooses the number of clusters. The rest is as for `AnnealedKMeans`.
    """

    _dial = "price"

    def __init__(
        self, n_clusters: int = 8, *, price: float = 0.1, random_state: Any = None
    ) -> None:
        self.n_clusters, self.price, self.random_state = n_clusters, price, random_state
