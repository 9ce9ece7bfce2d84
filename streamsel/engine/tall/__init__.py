"""Selection on more rows than memory holds. Read it in this order:

- `run.py` decides whether the data fits, and otherwise takes it through the driver to a model.
- `../drivers/tall.py` is the driver. Its selection opens on a subset of the rows, and goes on with
  a fit that is made of sums over all of them.
- `subset.py` holds that subset, on which the generators nominate their candidates.
- `passes.py` reads all the rows in batches, here or on workers, and `summing.py` sums a batch.
"""
