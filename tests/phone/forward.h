/* An OpenCL driver (an ICD) that forwards to PoCL and reports it as an Adreno GPU. A stand-in links
 * phone_forward and defines the two hooks below. $SIM_DEVICE_NAME, $SIM_DEVICE_VERSION and
 * $SIM_DRIVER_VERSION replace an Adreno 750's strings. To use one without the simulated phone, put its path
 * in $OCL_ICD_VENDORS. */
#ifndef TESTS_PHONE_FORWARD_H
#define TESTS_PHONE_FORWARD_H

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <stdbool.h>

/* Hook: whether the driver shows its platform. Asked before anything is loaded. */
bool stand_in_has_platform(void);

/* Hook, called once: overwrites entries of the table that every call goes through. */
void stand_in_install(cl_icd_dispatch *table);

/* The table as stand_in_install found it, for its entries to call. */
extern cl_icd_dispatch forwarded;

/* Answers a clGet...Info query with `size` bytes. */
cl_int forward_answer(const void *answer, size_t size, size_t room, void *value, size_t *size_out);

#endif
