"""A small table to stream, and ways to run a stream to its end."""

import warnings

import numpy as np
import pyarrow as pa

import streamsel as ss


def table(n, seed=0, slope=1.0):
    rng = np.random.default_rng(seed)
    columns = dict(zip("abc", rng.normal(size=(3, n)).round(4), strict=True))
    return pa.table({**columns, "y": rng.normal(slope * columns["b"]).round(4)})


def last(batches, **options):
    *_, model = ss.stream(batches, "y", **{"window": 200, "generate": False, **options})
    return model


def coefficients(model):
    return {term.name: term.coef for term in model.terms}


def quietly(batches, **options):
    """The stream at its end, and its last model."""
    models = ss.stream(batches, "y", **{"window": 200, "generate": False, **options})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ss.StreamselWarning)
        return models, list(models)[-1]
