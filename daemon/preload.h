/*
 * Tensors that the config file names, made resident and published. A thread reads the files, and the loop
 * hands its requests to the engine, as for any client.
 */
#ifndef CK_DAEMON_PRELOAD_H
#define CK_DAEMON_PRELOAD_H

#include "daemon/settings.h"
#include "kernels/tile/dtype.h"

typedef struct ck_loader ck_loader;
struct ck_engine;
struct uv_loop_s;

/* `finished` is called on the loop after each run. Its error is CK_OK where all went well. */
ck_status ck_loader_open(struct uv_loop_s *loop, struct ck_engine *engine,
                         void (*finished)(void *context, const ck_error *), void *context, ck_loader **loader,
                         ck_error *error);

/*
 * Brings what is preloaded in line with the settings: loads the lines that are new or whose files have
 * changed, and removes the names that no line gives any more. It starts once the run before it has finished.
 */
ck_status ck_loader_run(ck_loader *loader, const ck_settings *settings, ck_error *error);

/* Call it after each step of the engine. */
void ck_loader_turn(ck_loader *loader);

/* Gives up what is under way. It is freed when the loop has turned again. NULL is fine. */
void ck_loader_close(ck_loader *loader);

/* ---- Between preload_file.c, which reads, and preload.c, which uploads. All on the loader's thread ---- */

ck_status ck_preload(ck_loader *loader, const char *name, const char *source, ck_error *error);

/*
 * Checks the file's headers, and adds what its tensors take to `*bytes`. Given limits, it also reads all of a
 * saved program, for what loading would find without a device. Any thread may call it.
 */
ck_status ck_preload_check(const char *name, const char *source, const ck_limits *limits, int64_t *bytes,
                           ck_error *error);

typedef struct ck_preloaded {
    const char *name;
    ck_dtype dtype;
    size_t rank;
    const int64_t *lengths;
    uint8_t *data, *scales; /* packed */
    float *tensor_scales;
    int64_t tensor_scale_count;
} ck_preloaded;

/* Blocks until the engine holds it under its name. */
ck_status ck_preload_upload(ck_loader *loader, const ck_preloaded *tensor, ck_error *error);

/* The same for a program's next weight, which has no name yet and is gone if the line fails. */
ck_status ck_preload_add_weight(ck_loader *loader, const ck_preloaded *tensor, size_t index, ck_error *error);

/* Blocks until the engine holds that program, and it is published with its weights. */
ck_status ck_preload_define(ck_loader *loader, const char *name, const uint8_t *definition, size_t size,
                            size_t weights, ck_error *error);

#endif
