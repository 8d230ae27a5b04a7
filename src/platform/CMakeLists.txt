target_sources(wyrm_compute PRIVATE android.c child.c cores.c heat.c marker.c opencl_loader.c opencl_routes.c
                                    opencl_search.c restart.c system.c)
target_sources(wyrm_compute PRIVATE heat_watch.c)
