"""Tables as people save them: CSV, TSV, xlsx and Parquet, read as text and written safely."""
