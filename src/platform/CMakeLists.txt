target_sources(wyrm_compute PRIVATE android.c child.c cores.c folders.c heat.c heat_watch.c marker.c restart.c system.c)
