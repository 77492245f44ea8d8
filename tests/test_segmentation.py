"""EM recovers the classes of a planted image."""

import numpy as np

import alphamp as amp
from benchmarks.segmentation import COUPLING, DEVIATIONS, MEANS, planted


def test_a_planted_image_gives_its_parameters_back(compilations):
    labels, image = planted(48)
    amp.learn.segment(image, 3, max_steps=1)
    compiled, found = len(compilations), amp.learn.segment(image, 3)
    assert found.converged and len(compilations) == compiled
    np.testing.assert_allclose(found.means, MEANS, atol=0.15)
    np.testing.assert_allclose(np.sqrt(found.variances), DEVIATIONS, atol=0.1)
    assert abs(found.coupling - COUPLING) < 0.1 and np.mean(found.labels == labels) > 0.9
