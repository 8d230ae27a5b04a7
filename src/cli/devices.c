#include "cli/devices.h"

#include "base/util.h"
#include "cli/terminal.h"
#include "wyrm.h"

void devices_print(void) {
    const char *id;
    for (int i = 0; (id = wyrm_device_id(i)); i++) {
        wyrm_device_info info;
        wyrm_error why;
        if (wyrm_device_probe(id, &info, &why) != WYRM_OK) {
            terminal_note("%-7s not usable: %s", id, why.message);
            continue;
        }
        printf("%-7s ", id);
        terminal_write(stdout, str_of(info.name));
        if (info.memory)
            printf(" (%.0f MiB)", (double)info.memory / MIB);
        putchar('\n');
        fflush(stdout);
    }
}

void devices_usable(char *list) {
    wyrm_device_info previous = {0}, info;
    wyrm_error why;
    const char *id;
    int len = 0;
    list[0] = '\0';
    for (int i = 0; (id = wyrm_device_id(i)); i++) {
        if (strcmp(id, "ref") == 0)
            continue;
        if (wyrm_device_probe(id, &info, &why) != WYRM_OK) {
            terminal_note("skipping %s: %s", id, why.message);
        } else if (strcmp(info.name, previous.name) != 0) { /* "opencl" takes the GPU if there is one */
            len += snprintf(list + len, DEVICE_LIST_BYTES - (size_t)len, "%s%s", len ? "," : "", id);
            previous = info;
        }
    }
}
