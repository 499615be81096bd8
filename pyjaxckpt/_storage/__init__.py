"""Where bytes live: local files, streams and fsspec stores."""
