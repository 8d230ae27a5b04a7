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
