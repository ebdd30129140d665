/* The simulated device and its faults, from the CKTILE_SIM_* variables that docs/testing.md lists. */
#ifndef CK_SIM_SETTINGS_H
#define CK_SIM_SETTINGS_H

#include <stddef.h>
#include <stdint.h>

typedef struct sim_settings {
    const char *target;
    int wave_size, shared_bytes, units;
    size_t memory;
    uint64_t seed;
    char failing_call[48];       /* empty: all calls count */
    uint64_t failing_nth;        /* from 1; 0 for none */
    const char *faulting_kernel; /* a part of its symbol, or NULL */
    const char *wrong_kernel;    /* likewise */
} sim_settings;

/* Exits on a value that it cannot read. */
sim_settings sim_read_settings(void);

#endif
