/* Temporary folders and small files. A failure ends the process with a message. */
#ifndef TESTS_SUPPORT_SCRATCH_H
#define TESTS_SUPPORT_SCRATCH_H

#define SCRATCH_PATH_BYTES 256

/* Makes a folder under TMPDIR. */
void scratch_make(char folder[SCRATCH_PATH_BYTES]);

/* Removes a folder with all that it holds. */
void scratch_remove(const char *folder);

/* The text of a file, which the caller frees. */
char *scratch_read(const char *path);

#endif
