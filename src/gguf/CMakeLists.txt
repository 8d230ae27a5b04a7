target_sources(wyrm_compute PRIVATE encode.c reader.c types.c watch.c writer.c)
