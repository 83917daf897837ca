import numpy as np


def error(found, expected):
    """The normalised squared error of logits."""
    assert np.shape(found) == np.shape(expected)
    return float(np.sum((np.array(found) - expected) ** 2) / np.sum(np.array(expected) ** 2))
