/* The devices that --device can name here. */
#ifndef CLI_DEVICES_H
#define CLI_DEVICES_H

/* For --list-devices. */
void devices_print(void);

#endif
