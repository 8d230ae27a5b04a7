target_sources(wyrm_compute PRIVATE resizer.c)
