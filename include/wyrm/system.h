/* This machine and its drivers. Include <wyrm.h>, not this file. */
#ifndef WYRM_SYSTEM_H
#define WYRM_SYSTEM_H

#include "core.h"

/* Some phones give up their GPU only to a process that was started with another library path. A program
 * allows that by making this call first in main, with main's `argv`. The library may then run the program as
 * a helper to test a driver, and in such a helper this call does not return. */
WYRM_API void wyrm_start(char **argv);

/* If the device, named as in wyrm_engine_options, needs it, replaces this process by a new start of the
 * program with the same arguments and open files; this happens at most once. Call it after wyrm_start, and
 * before reading input, printing or starting threads. A failure is reported when the device is opened. */
WYRM_API void wyrm_prepare_device(const char *device_name);

/* Forgets what has crashed or hung and which first checks have passed, so that all is tried again. Call it
 * before wyrm_prepare_device. */
WYRM_API void wyrm_forget_faults(void);

/* For a handler of SIGSEGV and its like, and safe there. If a GPU or NPU was at work, this counts the crash
 * against it and returns true. After two in a row, engines that recover from faults no longer use it. */
WYRM_API bool wyrm_note_crash(void);

/* Examines the machine, trying each driver afresh in a child process, so call it before opening an engine.
 * `*json` is the report that docs/phone.md describes, for the caller to free(). It is set even if the call
 * fails because the CPU does not work, and is NULL after any other failure. */
WYRM_API wyrm_status wyrm_doctor(char **json, wyrm_error *err);

/* The `system`, `cpu`, `memory` and `heat` sections of that report, with nothing tried or checked. Call it
 * before opening an engine, and free() `*json`. */
WYRM_API wyrm_status wyrm_machine(char **json, wyrm_error *err);

#endif
