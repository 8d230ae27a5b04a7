target_sources(wyrm_compute PRIVATE reader.c types.c writer.c)
