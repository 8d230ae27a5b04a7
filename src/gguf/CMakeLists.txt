target_sources(wyrm_compute PRIVATE encode.c reader.c types.c writer.c)
