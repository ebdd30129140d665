/* The daemon's life: it starts up, serves, reloads, drains and stops, and keeps a service manager told. */
#ifndef CK_DAEMON_SERVICE_H
#define CK_DAEMON_SERVICE_H

#include "daemon/settings.h"

/* Returns CK_OK after a clean stop. */
ck_status ck_service_run(const ck_settings *settings, ck_error *error);

#endif
