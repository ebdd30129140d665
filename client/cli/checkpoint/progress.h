/* One line of progress on stderr, if that is a terminal. */
#ifndef CK_CHECKPOINT_PROGRESS_H
#define CK_CHECKPOINT_PROGRESS_H

#include <stdbool.h>

typedef struct ck_progress {
    bool on_terminal;
    double total, done; /* bytes of input */
    double started, drawn;
} ck_progress;

ck_progress ck_progress_begin(double total);
void ck_progress_advance(ck_progress *progress, double bytes, const char *name);

/* Erases the line. */
void ck_progress_end(const ck_progress *progress);

#endif
