import numpy as np


def error(found, expected):
    """The normalised squared error of logits."""
    return float(np.sum((np.array(found) - expected) ** 2) / np.sum(np.array(expected) ** 2))
