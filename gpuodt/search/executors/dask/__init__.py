"""The executor whose waves run on a Dask cluster."""
