/* The daemon's log: one line for each event, on stderr. Under journald a line starts with its priority. */
#ifndef CK_DAEMON_LOG_H
#define CK_DAEMON_LOG_H

#include <syslog.h>

/* Lines less urgent than this are dropped. It starts as LOG_INFO. */
void ck_log_set_level(int priority);

/* Bytes that are not printable ASCII are written as \xNN, so that no client's text can forge a line. */
void ck_log(int priority, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
