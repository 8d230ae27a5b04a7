target_sources(wyrm_compute PRIVATE cores.c marker.c opencl_loader.c system.c)
