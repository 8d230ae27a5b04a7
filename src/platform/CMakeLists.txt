target_sources(wyrm_compute PRIVATE opencl_loader.c system.c)
