#include "daemon/preload.h"

#include <dirent.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <uv.h>

#include "common/files/name.h"
#include "common/files/program.h"
#include "common/thread.h"
#include "daemon/net/decode.h"

/* More than the engine asks for at once. */
#define MAX_NEEDS 64
#define HANDLE 1
#define FIRST_WEIGHT 2

typedef struct need {
    uint64_t id, number;
    ck_region region;
} need;

/* What the thread asks of the loop. With no requests, to close the session. */
typedef struct call {
    const ck_request *requests;
    size_t count, answers;
    const ck_preloaded *tensor;
    bool submitted;
    ck_error error;
} call;

struct ck_loader {
    ck_peer peer; /* first, so that it gives the loader */
    ck_engine *engine;
    uv_async_t bell;
    void (*finished)(void *, const ck_error *);
    void *context;
    ck_session *session;
    need needs[MAX_NEEDS];
    size_t first_need, need_count;
    json_t *next; /* the lines of the run that waits, or NULL */
    bool running;

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t answered;
    call *call;
    bool ended, closing;

    /* The thread's, while it runs. A line goes by its key. */
    json_t *lines;  /* {line: its source} */
    json_t *loaded; /* {line: [its source, the stamp of its files]} */
    json_t *names;  /* {name: the line that gave it} */
    json_t *given;  /* {name: null}, by the line that is being loaded */
    ck_error outcome;
};

/* ---- On the thread ---- */

static ck_status ask_loop(ck_loader *self, call *asked, ck_error *error)
{
    pthread_mutex_lock(&self->lock);
    self->call = asked;
    if (!self->closing)
        uv_async_send(&self->bell);
    while (self->call && !self->closing)
        pthread_cond_wait(&self->answered, &self->lock);
    *error = self->call ? (ck_error){CK_CANCELLED, "the daemon is stopping"} : asked->error;
    self->call = NULL;
    pthread_mutex_unlock(&self->lock);
    return error->status;
}

/* Blocks until all have ended. Their streamed input is `tensor`, and their ids last until the line is done.
 */
static ck_status perform(ck_loader *self, const ck_request *requests, size_t count,
                         const ck_preloaded *tensor, ck_error *error)
{
    CK_TRY(ask_loop(self, &(call){requests, count, .tensor = tensor}, error));
    for (size_t i = 0; i < count; i++)
        if (requests[i].kind == CK_REQUEST_NAME &&
            json_object_set_new(self->given, requests[i].name, json_null()))
            return ck_out_of_memory(error);
    return CK_OK;
}

/* The tensor keeps its id until the caller releases it, or the line is done. */
static ck_status upload(ck_loader *self, const ck_preloaded *tensor, uint64_t id, ck_error *error)
{
    const ck_tensor_spec spec = {tensor->dtype, tensor->rank, tensor->lengths, tensor->tensor_scale_count};
    const ck_operand_spec source = {
        .kind = CK_SPEC_HOST, .host = spec, .tensor_scales = tensor->tensor_scales};
    const ck_operand_spec target = {.kind = CK_SPEC_ID, .id = id};
    const ck_task_spec copy = {ck_operations[CK_COPY], .operands = {&source, &target}};
    const ck_request requests[] = {
        {.kind = CK_REQUEST_CREATE, .id = 1, .handle = id, .create = spec},
        {.kind = CK_COPY, .id = 2, .tasks = &copy, .task_count = 1},
    };
    return perform(self, requests, CK_COUNT(requests), tensor, error);
}

static ck_status publish(ck_loader *self, uint64_t id, const char *name, ck_error *error)
{
    return perform(self, &(ck_request){CK_REQUEST_NAME, .id = 1, .handle = id, .name = name, .publish = true},
                   1, NULL, error);
}

ck_status ck_preload_upload(ck_loader *self, const ck_preloaded *tensor, ck_error *error)
{
    CK_TRY(upload(self, tensor, HANDLE, error));
    CK_TRY(publish(self, HANDLE, tensor->name, error));
    return perform(self, &(ck_request){CK_REQUEST_RELEASE, .id = 1, .handle = HANDLE}, 1, NULL, error);
}

ck_status ck_preload_add_weight(ck_loader *self, const ck_preloaded *tensor, size_t index, ck_error *error)
{
    const uint64_t id = FIRST_WEIGHT + index;
    const ck_request part = {CK_REQUEST_DEFINE, .id = 1, .handle = HANDLE,
                             .part = {.weights = &id, .weight_count = 1}};
    CK_TRY(upload(self, tensor, id, error));
    return perform(self, &part, 1, NULL, error);
}

/*
 * The program is offered first, so that no weight is published for one that never can be. Weights go from the
 * last down: only a new name can be refused, and by then no name of the former program has changed.
 */
ck_status ck_preload_define(ck_loader *self, const char *name, const uint8_t *definition, size_t size,
                            size_t weights, ck_error *error)
{
    const ck_request last = {CK_REQUEST_DEFINE, .id = 1, .handle = HANDLE,
                             .part = {definition, size, .decode = ck_decode_program}};
    CK_TRY(perform(self, &last, 1, NULL, error));
    if (publish(self, HANDLE, name, error) != CK_FAILED_PRECONDITION)
        return error->status;
    for (size_t i = weights; i-- > 0;)
        CK_TRY(publish(self, FIRST_WEIGHT + i, CK_WEIGHT_NAME(name, i), error));
    return publish(self, HANDLE, name, error);
}

static uint64_t stamp_of_file(int folder, const char *path)
{
    struct stat file;
    if (fstatat(folder, path, &file, 0) != 0)
        return 0;
    const uint64_t facts[] = {file.st_ino, file.st_size, file.st_ctim.tv_sec, file.st_ctim.tv_nsec};
    uint64_t stamp = 0;
    for (size_t i = 0; i < CK_COUNT(facts); i++)
        stamp = (stamp + facts[i]) * UINT64_C(0x9E3779B97F4A7C15);
    return stamp;
}

/* Changes with the source's file, or with any file of its folder. An index stands for its folder. */
static json_int_t stamp_of(const char *source)
{
    ck_name name = {0};
    cktile_error ignored;
    if (!ck_name_of_input(source, &name, &ignored))
        return 0;
    uint64_t stamp = stamp_of_file(AT_FDCWD, name.path);
    const char *suffix = strrchr(name.path, '.');
    char *slash = strrchr(name.path, '/');
    const bool is_index = suffix && strcmp(suffix, ".json") == 0;
    if (is_index && slash)
        slash[1] = '\0';
    DIR *folder = opendir(is_index && !slash ? "." : name.path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        stamp += entry->d_name[0] == '.' ? 0 : stamp_of_file(dirfd(folder), entry->d_name);
    if (folder)
        closedir(folder);
    free(name.path);
    return (json_int_t)(stamp >> 1);
}

/* Removes the names of a line, but for those that it has just given. The operator may have removed some. */
static void remove_names(ck_loader *self, const char *line)
{
    const char *name = NULL;
    json_t *giver = NULL;
    void *next = NULL;
    json_object_foreach_safe(self->names, next, name, giver)
    {
        if (strcmp(json_string_value(giver), line) != 0 || json_object_get(self->given, name))
            continue;
        const ck_request request = {.kind = CK_REQUEST_REMOVE, .id = 1, .name = name};
        perform(self, &request, 1, NULL, &(ck_error){0});
        json_object_del(self->names, name);
    }
}

static ck_status load_line(ck_loader *self, const char *line, const char *source, ck_error *error)
{
    json_t *stamp = json_pack("[oI]", json_string_nocheck(source), stamp_of(source));
    if (json_equal(stamp, json_object_get(self->loaded, line))) {
        json_decref(stamp);
        return CK_OK;
    }
    int64_t bytes = 0;
    json_object_set_new_nocheck(self->loaded, line, json_null());
    /* A file that is known to be bad must not replace half of a good model. */
    ck_status status = ck_preload_check(line, source, NULL, &bytes, error);
    if (status == CK_OK)
        status = ck_preload(self, line, source, error);
    if (status == CK_OK) {
        remove_names(self, line);
        json_object_set_nocheck(self->loaded, line, stamp);
    }
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (self->given, name, unused)
        json_object_set_new(self->names, name, json_string_nocheck(line));
    json_object_clear(self->given);
    json_decref(stamp);
    ask_loop(self, &(call){0}, &(ck_error){0});
    return status;
}

/* Lines that have gone go first, to make room. One that fails does not keep the others from loading. */
static void *load(void *argument)
{
    ck_loader *self = argument;
    const char *line = NULL;
    json_t *value = NULL;
    void *next = NULL;
    json_object_foreach_safe(self->loaded, next, line, value)
    {
        if (!json_object_get(self->lines, line)) {
            remove_names(self, line);
            json_object_del(self->loaded, line);
        }
    }
    json_object_foreach (self->lines, line, value) {
        ck_error error;
        if (load_line(self, line, json_string_value(value), &error) == CK_OK)
            continue;
        if (self->outcome.status == CK_OK)
            self->outcome = error;
        if (error.status == CK_CANCELLED)
            break;
    }
    ask_loop(self, &(call){0}, &(ck_error){0});
    pthread_mutex_lock(&self->lock);
    self->ended = true;
    if (!self->closing)
        uv_async_send(&self->bell);
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* ---- On the loop ---- */

static void on_need(ck_peer *peer, uint64_t id, uint64_t number, const ck_region *region)
{
    ck_loader *self = (ck_loader *)peer;
    self->needs[(self->first_need + self->need_count++) % MAX_NEEDS] = (need){id, number, *region};
}

static void on_done(ck_peer *peer, uint64_t id, const ck_done *done)
{
    call *asked = ((ck_loader *)peer)->call;
    (void)id;
    asked->answers++;
    if (asked->error.status == CK_OK && done->status != CK_OK)
        ck_error_set(&asked->error, done->status, "%s", done->message);
}

static void answer_need(ck_loader *self, const ck_preloaded *tensor)
{
    const need *first = &self->needs[self->first_need++ % MAX_NEEDS];
    const ck_region *region = &first->region;
    const uint8_t *plane = region->plane == CK_PLANE_DATA ? tensor->data : tensor->scales;
    ck_inbox inbox;
    self->need_count--;
    if (!ck_session_inbox(self->session, first->id, first->number, &inbox))
        return;
    for (int64_t row = 0; row < region->rows; row++)
        memcpy(inbox.next + row * region->row_bytes, plane + region->offset + row * region->pitch,
               region->row_bytes);
    ck_session_received(self->session, first->id, first->number, inbox.room);
}

static void close_session(ck_loader *self)
{
    if (self->session)
        ck_session_close(self->session);
    self->session = NULL;
}

static void submit(ck_loader *self, call *asked)
{
    asked->submitted = true;
    if (asked->count == 0)
        close_session(self);
    else if (!self->session && ck_session_open(self->engine, CK_PRELOAD_TENANT, &self->peer, &self->session,
                                               &asked->error) != CK_OK)
        asked->count = 0;
    for (size_t i = 0; i < asked->count; i++)
        ck_session_submit(self->session, &asked->requests[i]);
}

static void start_next(ck_loader *self)
{
    json_decref(self->lines);
    self->lines = self->next;
    self->next = NULL;
    self->outcome = (ck_error){CK_OK, ""};
    self->ended = false;
    ck_error error;
    self->running = ck_thread_start(&self->thread, "cktile-preload", load, self, &error) == CK_OK;
    if (!self->running)
        self->finished(self->context, &error);
}

/* Whatever it does gives the engine more to do, so it rings for another turn. */
void ck_loader_turn(ck_loader *self)
{
    if (!self->running)
        return;
    pthread_mutex_lock(&self->lock);
    call *asked = self->call;
    const bool ended = self->ended;
    if (asked && (!asked->submitted || self->need_count > 0))
        uv_async_send(&self->bell);
    if (asked && !asked->submitted)
        submit(self, asked);
    else if (asked && self->need_count > 0)
        answer_need(self, asked->tensor);
    if (asked && asked->answers == asked->count) {
        self->need_count = 0;
        self->call = NULL;
        pthread_cond_signal(&self->answered);
    }
    pthread_mutex_unlock(&self->lock);
    if (!ended)
        return;
    pthread_join(self->thread, NULL);
    self->running = false;
    const ck_error outcome = self->outcome;
    if (self->next)
        start_next(self);
    self->finished(self->context, &outcome);
}

ck_status ck_loader_run(ck_loader *self, const ck_settings *settings, ck_error *error)
{
    json_t *lines = json_object();
    for (size_t i = 0; lines && i < settings->preload_names.count; i++) {
        if (json_object_set_new_nocheck(lines, settings->preload_names.items[i],
                                        json_string_nocheck(settings->preload_files.items[i])) != 0) {
            json_decref(lines);
            lines = NULL;
        }
    }
    if (!lines)
        return ck_out_of_memory(error);
    json_decref(self->next);
    self->next = lines;
    if (!self->running)
        start_next(self);
    return CK_OK;
}

static void free_loader(uv_handle_t *bell)
{
    ck_loader *self = bell->data;
    json_decref(self->next);
    json_decref(self->lines);
    json_decref(self->loaded);
    json_decref(self->names);
    json_decref(self->given);
    free(self);
}

ck_status ck_loader_open(uv_loop_t *loop, ck_engine *engine, void (*finished)(void *, const ck_error *),
                         void *context, ck_loader **loader, ck_error *error)
{
    ck_loader *self = malloc(sizeof *self);
    if (!self)
        return ck_out_of_memory(error);
    *self = (ck_loader){{.need = on_need, .done = on_done},
                        engine,
                        .bell.data = self,
                        .finished = finished,
                        .context = context,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .answered = PTHREAD_COND_INITIALIZER,
                        .loaded = json_object(),
                        .names = json_object(),
                        .given = json_object()};
    if (!self->loaded || !self->names || !self->given || uv_async_init(loop, &self->bell, NULL) != 0) {
        free_loader((uv_handle_t *)&self->bell);
        return ck_out_of_memory(error);
    }
    *loader = self;
    return CK_OK;
}

void ck_loader_close(ck_loader *self)
{
    if (!self)
        return;
    close_session(self);
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    pthread_cond_signal(&self->answered);
    pthread_mutex_unlock(&self->lock);
    if (self->running)
        pthread_join(self->thread, NULL);
    uv_close((uv_handle_t *)&self->bell, free_loader);
}
