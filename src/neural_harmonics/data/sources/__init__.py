"""Where images are: in folders, arrays, Parquet files or tables of paths."""
