/*
 * The launcher of plan.h, which records. A planner runs twice, on two sets of made-up addresses. Base i lies
 * (i + 1) * SHIFT further on in the second, so the difference of two words tells whether they hold an address
 * and which. No number that a client chooses can pass for one.
 */
#include "daemon/device/launch_list.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define ORIGIN (UINT64_C(1) << 46)
#define SPACING (UINT64_C(1) << 36)
#define SHIFT (UINT64_C(0x9E3779B9) * CK_MEMORY_ALIGNMENT)
/* What even the smallest kernel takes behind another, and what a copy or a fill does between two. */
#define LAUNCH_SECONDS 1.5e-6
#define COPY_SECONDS 4e-6

typedef struct recorder {
    ck_launcher base;
    ck_launch_list *list;
    uint64_t shift;
    int64_t most_launches;
} recorder;

static uint64_t address_of(size_t base, uint64_t shift)
{
    return ORIGIN + base * SPACING + (base + 1) * shift;
}

/* Makes room for `more` items after `count`. An array's capacity is the power of two above its count. */
static bool grow(ck_launcher *launcher, void *array, size_t count, size_t more, size_t size)
{
    void *items = NULL;
    if (launcher->error.status != CK_OK)
        return false;
    memcpy(&items, array, sizeof items);
    const int bits = 64 - __builtin_clzll((count + more) | 1);
    if (items && count >> (bits - 1))
        return true;
    items = realloc(items, size << bits);
    if (!items) {
        launcher->error.status = ck_out_of_memory(&launcher->error);
        return false;
    }
    memcpy(array, &items, sizeof items);
    return true;
}

static void add_words(ck_launcher *launcher, const void *bytes, size_t size)
{
    ck_launch_list *list = ((recorder *)launcher)->list;
    const size_t count = ck_ceil_div((int64_t)size, sizeof *list->words);
    if (size == 0 || !grow(launcher, &list->words, list->word_count, count, sizeof *list->words))
        return;
    list->words[list->word_count + count - 1] = 0;
    memcpy(list->words + list->word_count, bytes, size);
    list->word_count += count;
}

static void add_command(ck_launcher *launcher, ck_command command, const void *bytes)
{
    ck_launch_list *list = ((recorder *)launcher)->list;
    command.word = list->word_count;
    if (command.count == 0 || !grow(launcher, &list->commands, list->command_count, 1, sizeof command))
        return;
    list->commands[list->command_count++] = command;
    launcher->seconds += command.kernel ? LAUNCH_SECONDS : COPY_SECONDS;
    if (++list->price.launches > ((recorder *)launcher)->most_launches)
        ck_error_set(&launcher->error, CK_ABORTED, "it has too many launches");
    add_words(launcher, bytes, command.argument_bytes);
}

static void *take_scratch(ck_launcher *launcher, int64_t bytes)
{
    const recorder *self = (recorder *)launcher;
    const int64_t start = ck_round_up(launcher->scratch_used, CK_MEMORY_ALIGNMENT);
    launcher->scratch_used = start + bytes;
    self->list->scratch_bytes = ck_max(self->list->scratch_bytes, launcher->scratch_used);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): never dereferenced */
    return (void *)(uintptr_t)(address_of(CK_BASE_SCRATCH, self->shift) + start);
}

static void zero(ck_launcher *launcher, void *device, int64_t bytes)
{
    add_command(launcher, (ck_command){CK_COMMAND_ZERO, 0, NULL, bytes, 0, sizeof device}, &device);
}

static const void *table(ck_launcher *launcher, const void *host, int64_t bytes)
{
    const void *device = take_scratch(launcher, bytes);
    add_command(launcher, (ck_command){CK_COMMAND_UPLOAD, 0, NULL, bytes, 0, sizeof device}, &device);
    add_words(launcher, host, bytes);
    ((recorder *)launcher)->list->staging_bytes += ck_round_up(bytes, CK_MEMORY_ALIGNMENT);
    return device;
}

/* The planner gets a stand-in, which shows where it puts the map. */
static void tensor_map(ck_launcher *launcher, void *map, const ck_tensor_map_spec *spec)
{
    const recorder *self = (recorder *)launcher;
    const uint64_t stand_in[CK_TENSOR_MAP_BYTES / sizeof(uint64_t)] = {
        address_of(CK_BASE_TENSOR_MAP, self->shift) + self->list->word_count};
    memcpy(map, stand_in, sizeof stand_in);
    add_words(launcher, spec, sizeof *spec);
}

static void launch_with_shared(ck_launcher *launcher, const ck_kernel *kernel, int64_t blocks,
                               int32_t shared_bytes, const void *args, size_t size)
{
    if (launcher->error.status == CK_OK && (blocks < 0 || blocks > UINT32_MAX / kernel->info.threads))
        ck_error_set(&launcher->error, CK_OUT_OF_RANGE,
                     "%" PRId64 " blocks of %s are too many for one launch", blocks, kernel->info.name);
    add_command(launcher, (ck_command){CK_COMMAND_LAUNCH, shared_bytes, kernel, blocks, 0, size}, args);
}

static void launch(ck_launcher *launcher, const ck_kernel *kernel, int64_t blocks, const void *args,
                   size_t size)
{
    launch_with_shared(launcher, kernel, blocks, kernel->shared_bytes, args, size);
}

static void run_planner(recorder *self, const ck_op *given)
{
    ck_launcher *launcher = &self->base;
    ck_op *op = NULL;
    if (ck_op_relocated(given, address_of(CK_BASE_OPERANDS, self->shift), SPACING + self->shift, &op,
                        &launcher->error) != CK_OK)
        return;
    switch (op->kind) {
    case CK_OP_ZERO:
        zero(launcher, op->zero.data, op->zero.bytes);
        break;
    case CK_OP_GEMM:
        ck_plan_gemm(launcher, &op->gemm);
        break;
    case CK_OP_CONVERT:
        ck_plan_convert(launcher, &op->convert);
        break;
    case CK_OP_LARGEST:
        ck_plan_largest(launcher, &op->largest);
        break;
    case CK_OP_RESCALE:
        ck_plan_rescale(launcher, &op->rescale);
        break;
    case CK_OP_MAP:
        ck_plan_map(launcher, &op->map);
        break;
    case CK_OP_REDUCE:
        ck_plan_reduce(launcher, &op->reduce);
        break;
    case CK_OP_NORMALIZE:
        ck_plan_normalize(launcher, &op->normalize);
        break;
    case CK_OP_ATTENTION:
        ck_plan_attention(launcher, &op->attention);
        break;
    case CK_OP_GATHER:
    case CK_OP_SCATTER:
        ck_plan_indexing(launcher, &op->indexing, op->kind == CK_OP_SCATTER);
        break;
    case CK_OP_TOP_K:
        ck_plan_top_k(launcher, &op->top_k);
        break;
    case CK_OP_SEARCH:
        ck_plan_search(launcher, &op->search);
        break;
    }
    self->list->kernel = launcher->kernel;
    self->list->price.seconds = launcher->seconds;
    free(op);
}

static void find_relocations(recorder *self, const ck_launch_list *shifted, const ck_op_key *key)
{
    ck_launch_list *list = self->list;
    if (shifted->word_count != list->word_count || shifted->scratch_bytes != list->scratch_bytes) {
        ck_error_set(&self->base.error, CK_INTERNAL, "the plan for %s depends on an address", list->kernel);
        return;
    }
    for (size_t word = 0; word < list->word_count; word++) {
        const uint64_t difference = shifted->words[word] - list->words[word], base = difference / SHIFT - 1;
        if (difference % SHIFT != 0 || base >= CK_BASE_OPERANDS + key->address_count)
            continue;
        if (!grow(&self->base, &list->relocations, list->relocation_count, 1, sizeof *list->relocations))
            return;
        const uint64_t misalignment =
            base < CK_BASE_OPERANDS ? 0 : key->addresses[base - CK_BASE_OPERANDS] % CK_MEMORY_ALIGNMENT;
        list->relocations[list->relocation_count++] =
            (ck_relocation){word, base, list->words[word] - address_of(base, 0) - misalignment, NULL};
    }
}

static recorder begin(ck_launch_list *list, const ck_gpu *gpu, int64_t scratch_limit, uint64_t shift)
{
    const ck_launcher launcher = {.gpu = gpu,
                                  .scratch_limit = scratch_limit,
                                  .kernel = "",
                                  .scratch = take_scratch,
                                  .zero = zero,
                                  .table = table,
                                  .tensor_map = tensor_map,
                                  .launch = launch,
                                  .launch_with_shared = launch_with_shared};
    *list = (ck_launch_list){0};
    return (recorder){launcher, list, shift, INT64_MAX};
}

ck_price ck_launch_list_price(const ck_gpu *gpu, const ck_op *op, int64_t scratch_limit,
                              int64_t most_launches)
{
    ck_launch_list list;
    recorder only = begin(&list, gpu, scratch_limit, 0);
    only.most_launches = most_launches;
    run_planner(&only, op);
    ck_launch_list_free(&list);
    return only.base.error.status == CK_OK || list.price.launches > most_launches ? list.price
                                                                                  : (ck_price){0, 0};
}

ck_status ck_launch_list_record(ck_launch_list *list, const ck_gpu *gpu, const ck_op *op,
                                const ck_op_key *key, int64_t scratch_limit, ck_error *error)
{
    ck_launch_list shifted;
    recorder first = begin(list, gpu, scratch_limit, 0), second = begin(&shifted, gpu, scratch_limit, SHIFT);
    run_planner(&first, op);
    if (first.base.error.status == CK_OK) {
        run_planner(&second, op);
        first.base.error = second.base.error;
    }
    if (first.base.error.status == CK_OK)
        find_relocations(&first, &shifted, key);
    ck_launch_list_free(&shifted);
    if (first.base.error.status != CK_OK)
        *error = first.base.error;
    return first.base.error.status;
}

void ck_launch_list_free(ck_launch_list *list)
{
    free(list->commands);
    free(list->words);
    free(list->relocations);
}
