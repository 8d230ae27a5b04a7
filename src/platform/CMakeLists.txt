target_sources(wyrm_compute PRIVATE marker.c opencl_loader.c system.c)
