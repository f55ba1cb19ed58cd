"""Work on several threads or on a Dask cluster, and data that arrives in partitions."""
