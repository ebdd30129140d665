/*
 * Sequences: launch lists laid end to end, with their addresses put in for good. Where the runtime has
 * graphs, they are captured in one, which takes a single call to queue however long it is.
 */
#include <stdlib.h>
#include <string.h>

#include "daemon/device/hip.h"

/* What a driver is taken to hold for a node of a graph, beside its arguments. */
#define NODE_BYTES 2048

typedef struct sequence {
    ck_sequence base;
    hipGraphExec_t graph; /* or NULL */
    size_t command_count;
    ck_command *commands;
    uint64_t words[];
} sequence;

static hipError_t issue(const ck_hip *hip, const sequence *self, const ck_command *command,
                        hipStream_t stream)
{
    const uint64_t *words = self->words + command->word;
    void *device = NULL;
    memcpy(&device, words, sizeof device);
    if (command->kind == CK_COMMAND_ZERO)
        return hip->runtime.hipMemsetAsync(device, 0, command->count, stream);
    if (command->kind == CK_COMMAND_UPLOAD)
        return hip->runtime.hipMemcpyAsync(device, words + 1, command->count, hipMemcpyHostToDevice, stream);
    const ck_hip_launch launch = ck_hip_launch_of(hip, stream, command);
    return ck_hip_launch_now(&launch, (void *)words);
}

/* A sequence that cannot be captured still runs, and then tells what is wrong with it. */
static void capture(const ck_hip *hip, sequence *self)
{
    const ck_runtime *runtime = &hip->runtime;
    hipStream_t stream = NULL;
    if (runtime->hipStreamCreateWithPriority(&stream, hipStreamNonBlocking, 0) != hipSuccess)
        return;
    hipGraph_t graph = NULL;
    hipError_t code = runtime->hipStreamBeginCapture(stream, hipStreamCaptureModeRelaxed);
    for (size_t i = 0; i < self->command_count && code == hipSuccess; i++)
        code = issue(hip, self, &self->commands[i], stream);
    if (runtime->hipStreamEndCapture(stream, &graph) == hipSuccess) {
        if (code != hipSuccess || runtime->hipGraphInstantiateWithFlags(&self->graph, graph, 0) != hipSuccess)
            self->graph = NULL;
        (void)runtime->hipGraphDestroy(graph);
    }
    (void)runtime->hipStreamDestroy(stream);
}

static const ck_launch_list *list_of(const ck_plan *plan)
{
    return &((const ck_hip_steps *)plan->steps)->entry->list;
}

ck_status ck_hip_join(ck_backend *backend, const ck_plan *plans, size_t count, void *scratch,
                      ck_sequence **joined, ck_error *error)
{
    const ck_hip *hip = ck_hip_of(backend);
    size_t commands = 0, words = 0;
    for (size_t i = 0; i < count; i++) {
        commands += list_of(&plans[i])->command_count;
        words += list_of(&plans[i])->word_count;
    }
    const size_t bytes = sizeof(sequence) + words * sizeof(uint64_t) + commands * sizeof(ck_command);
    sequence *self = malloc(bytes);
    if (!self)
        return ck_out_of_memory(error);
    *self = (sequence){{(int64_t)bytes}, .commands = (ck_command *)(self->words + words)};
    if (hip->runtime.takes_threads)
        (void)hip->runtime.hipSetDevice(hip->ordinal);
    words = 0;
    for (const ck_plan *plan = plans; plan < plans + count; plan++) {
        const ck_launch_list *list = list_of(plan);
        if (ck_hip_relocate(hip, plan->steps, scratch, error) != CK_OK) {
            free(self);
            return error->status;
        }
        for (size_t i = 0; i < list->command_count; i++) {
            self->commands[self->command_count] = list->commands[i];
            self->commands[self->command_count++].word += words;
        }
        for (size_t i = 0; i < list->word_count; i++)
            self->words[words++] = list->words[i];
    }
    if (hip->runtime.hipGraphLaunch && commands > 1)
        capture(hip, self);
    self->base.host_bytes += self->graph ? (int64_t)(bytes + commands * NODE_BYTES) : 0;
    *joined = &self->base;
    return CK_OK;
}

void ck_hip_discard(ck_backend *backend, ck_sequence *joined)
{
    sequence *self = (sequence *)joined;
    const ck_hip *hip = ck_hip_of(backend);
    if (self->graph && hip->runtime.hipSetDevice(hip->ordinal) == hipSuccess)
        (void)hip->runtime.hipGraphExecDestroy(self->graph);
    free(self);
}

ck_status ck_hip_replay(ck_backend *backend, int stream, const ck_sequence *joined, ck_error *error)
{
    ck_hip *hip = ck_hip_of(backend);
    const sequence *self = (const sequence *)joined;
    hipStream_t handle = hip->streams[stream].handle;
    CK_TRY(ck_hip_settle(hip, error));
    if (self->graph)
        return CK_HIP(hip, error, hipGraphLaunch, self->graph, handle);
    for (const ck_command *command = self->commands; command < self->commands + self->command_count;
         command++)
        CK_TRY(ck_hip_check(hip, issue(hip, self, command, handle),
                            command->kernel ? command->kernel->info.name : "a copy", error));
    return CK_OK;
}
