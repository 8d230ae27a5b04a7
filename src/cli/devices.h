/* The devices that --device can name here. */
#ifndef CLI_DEVICES_H
#define CLI_DEVICES_H

enum { DEVICE_LIST_BYTES = 128 };

/* For --list-devices. */
void devices_print(void);

/* Those worth timing, by commas, in a buffer of DEVICE_LIST_BYTES: each piece of hardware once. */
void devices_usable(char *list);

#endif
