/*
 * A daemon keeps deadlines itself, unless it is frozen or cut off. So once a request is overdue, the client
 * asks for a sign of life, and gives the connection up if none comes.
 */
#ifndef CK_LIB_LIVENESS_H
#define CK_LIB_LIVENESS_H

#include "client/lib/support.h"

typedef struct ck_liveness {
    int timer_fd;     /* makes cktile_fd readable at `wake_ns`; -1 until the first deadline */
    bool listed;      /* it has been added to that descriptor */
    int64_t wake_ns;  /* when to look again, or 0 */
    int64_t heard_ns; /* when the daemon last sent anything, while there is a time to wake */
    int64_t asked_ns; /* when it was asked, or 0 if it has answered */
} ck_liveness;

/* For a request that is about to be queued. */
ck_status ck_liveness_watch(cktile_client *client, cktile_request *request, uint32_t deadline_ms,
                            ck_error *error);

/* Call it after each attempt to read. An error means that the daemon is given up. */
ck_status ck_liveness_check(cktile_client *client, bool heard, ck_error *error);

#endif
