#include "daemon/net/encode.h"

#include "common/files/resident_name.h"

#include <stdlib.h>
#include <string.h>

#include "config.h"

/* protobuf-c's structs have no const, though packing changes nothing. */
#define TEXT(string) ((char *)(string))

static void add(ck_peer *peer, const Ckwire__ServerMessage *message)
{
    ck_outbox_add((ck_outbox *)peer, &message->base, NULL, 0, NULL);
}

static void add_done(ck_peer *peer, uint64_t id, Ckwire__Done *done)
{
    Ckwire__ServerMessage message = CKWIRE__SERVER_MESSAGE__INIT;
    message.id = id;
    message.body_case = CKWIRE__SERVER_MESSAGE__BODY_DONE;
    message.done = done;
    add(peer, &message);
}

static Ckwire__Region wire_region(const ck_region *region)
{
    Ckwire__Region wire = CKWIRE__REGION__INIT;
    wire.slot = region->slot;
    wire.plane = (Ckwire__Plane)region->plane;
    wire.offset = region->offset;
    wire.row_bytes = region->row_bytes;
    wire.rows = region->rows;
    wire.pitch = region->pitch;
    return wire;
}

void ck_encode_need(ck_peer *peer, uint64_t id, uint64_t need, const ck_region *region)
{
    Ckwire__Region where = wire_region(region);
    Ckwire__Need body = CKWIRE__NEED__INIT;
    body.need = need;
    body.region = &where;
    Ckwire__ServerMessage message = CKWIRE__SERVER_MESSAGE__INIT;
    message.id = id;
    message.body_case = CKWIRE__SERVER_MESSAGE__BODY_NEED;
    message.need = &body;
    add(peer, &message);
}

void ck_encode_chunk(ck_peer *peer, uint64_t id, const ck_region *region, const ck_box *finished,
                     const uint8_t *payload, ck_block *owner)
{
    Ckwire__Chunk body = CKWIRE__CHUNK__INIT;
    Ckwire__Region where;
    Ckwire__Box box = CKWIRE__BOX__INIT;
    if (region) {
        where = wire_region(region);
        body.region = &where;
    }
    if (finished) {
        box.slot = finished->slot;
        box.n_begin = box.n_lengths = finished->rank;
        box.begin = (int64_t *)finished->begin;
        box.lengths = (int64_t *)finished->lengths;
        body.finished = &box;
    }
    Ckwire__ServerMessage message = CKWIRE__SERVER_MESSAGE__INIT;
    message.id = id;
    message.body_case = CKWIRE__SERVER_MESSAGE__BODY_CHUNK;
    message.chunk = &body;
    ck_outbox_add((ck_outbox *)peer, &message.base, payload, region ? region->rows * region->row_bytes : 0,
                  owner);
}

Ckwire__TensorInfo ck_wire_tensor(const ck_tensor_facts *facts)
{
    Ckwire__TensorInfo wire = CKWIRE__TENSOR_INFO__INIT;
    wire.name = TEXT(facts->name);
    wire.dtype = (Ckwire__Dtype)facts->spec.dtype;
    wire.n_shape = facts->spec.rank;
    wire.shape = (int64_t *)facts->spec.lengths;
    wire.tensor_scale_count = facts->spec.scale_count;
    wire.bytes = facts->bytes;
    wire.published = facts->published;
    wire.owned = facts->owned;
    wire.program = facts->program;
    wire.weight = facts->weight;
    return wire;
}

static Ckwire__Converted wire_converted(const ck_converted *converted)
{
    Ckwire__Converted wire = CKWIRE__CONVERTED__INIT;
    wire.n_tensor_scales = converted->tensor_scale_count;
    wire.tensor_scales = (float *)converted->tensor_scales;
    wire.non_finite = converted->stats.non_finite;
    wire.clipped = converted->stats.clipped;
    wire.squared_error = converted->stats.squared_error;
    wire.squared_signal = converted->stats.squared_signal;
    wire.largest = converted->largest;
    return wire;
}

/* A sentence that filled its buffer may end in half a character, for which a parser would reject it all. */
static char *whole_characters(const char *sentence, ck_error *copy)
{
    size_t length = strnlen(sentence, sizeof copy->message - 1);
    if (length < sizeof copy->message - 1)
        return TEXT(sentence);
    while (length > 0 && (unsigned char)sentence[length - 1] >= 0x80)
        length--;
    memcpy(copy->message, sentence, length);
    copy->message[length] = '\0';
    return copy->message;
}

void ck_encode_done(ck_peer *peer, uint64_t id, const ck_done *done)
{
    Ckwire__Done wire = CKWIRE__DONE__INIT;
    Ckwire__TensorInfo tensor;
    Ckwire__Converted converted;
    Ckwire__ProgramInfo program = CKWIRE__PROGRAM_INFO__INIT;
    ck_error copy;
    wire.status = (Ckwire__Status)done->status;
    if (done->message)
        wire.message = whole_characters(done->message, &copy);
    if (done->kernel)
        wire.kernel = TEXT(done->kernel);
    wire.total_ns = done->timing.total_ns;
    wire.queue_ns = done->timing.queue_ns;
    wire.transfer_ns = done->timing.transfer_ns;
    wire.kernel_ns = done->timing.kernel_ns;
    wire.merged = done->merged;
    wire.bad_indices = done->bad_indices;
    if (done->tensor) {
        tensor = ck_wire_tensor(done->tensor);
        wire.tensor = &tensor;
    }
    if (done->converted) {
        converted = wire_converted(done->converted);
        wire.converted = &converted;
    }
    if (done->program) {
        program.definition = (ProtobufCBinaryData){done->program->size, done->program->definition};
        program.temporary_bytes = done->program->temporary_bytes;
        wire.program = &program;
    }
    add_done(peer, id, &wire);
}

void ck_encode_reply(ck_outbox *outbox, uint64_t id, Ckwire__Done *done)
{
    add_done(&outbox->peer, id, done);
}

void ck_encode_error(ck_outbox *outbox, uint64_t id, const ck_error *error)
{
    ck_encode_done(&outbox->peer, id, &(ck_done){.status = error->status, .message = error->message});
}

void ck_encode_welcome(ck_outbox *outbox, uint64_t id, uint32_t version, const ck_limits *limits)
{
    char *features[CK_OPERATIONS * CK_MAX_FEATURES + 2];
    Ckwire__Welcome welcome = CKWIRE__WELCOME__INIT;
    welcome.version = version;
    welcome.features = features;
    for (int row = 0; row < CK_OPERATIONS; row++)
        for (int i = 0; i < CK_MAX_FEATURES && ck_operations[row]->features[i]; i++)
            features[welcome.n_features++] = TEXT(ck_operations[row]->features[i]);
    features[welcome.n_features++] = TEXT("list");
    features[welcome.n_features++] = TEXT("administer");
    welcome.max_message_bytes = limits->max_message_bytes;
    welcome.max_payload_bytes = limits->max_payload_bytes;
    welcome.max_requests = limits->max_requests;
    welcome.max_queued_bytes = limits->max_queued_bytes;
    Ckwire__Done done = CKWIRE__DONE__INIT;
    done.welcome = &welcome;
    add_done(&outbox->peer, id, &done);
}

/* ---- Info ---- */

/* An array of messages, and the array of pointers to them that protobuf-c wants. */
static void *make_list(ck_arena *arena, size_t count, size_t size)
{
    void **pointers = ck_arena_allocate(arena, count * (sizeof *pointers + size));
    for (size_t i = 0; pointers && i < count; i++)
        pointers[i] = (char *)(pointers + count) + i * size;
    return pointers;
}

static void list_limits(Ckwire__Info *info, const ck_limits *limits, ck_arena *arena)
{
    static const struct {
        const char *name;
        int64_t value;
    } fixed[] = {{"max_rank", CK_MAX_RANK},
                 {"max_transforms", CK_MAX_TRANSFORMS},
                 {"max_elements", CK_MAX_ELEMENTS},
                 {"max_name_bytes", CK_MAX_NAME_BYTES},
                 {"max_parameters", CK_MAX_PARAMETERS},
                 {"max_tensor_scales", CK_MAX_TENSOR_SCALES}};
    const size_t keys = ck_limit_key_count;
    info->n_limits = keys + CK_COUNT(fixed);
    info->limits = make_list(arena, info->n_limits, sizeof **info->limits);
    for (size_t i = 0; info->limits && i < info->n_limits; i++) {
        ckwire__limit__init(info->limits[i]);
        info->limits[i]->name = TEXT(i < keys ? ck_limit_keys[i].name : fixed[i - keys].name);
        info->limits[i]->value = i < keys ? ck_limit_get(limits, &ck_limit_keys[i]) : fixed[i - keys].value;
    }
}

static void list_kernels(Ckwire__Info *info, const ck_device_info *device, ck_arena *arena)
{
    info->n_kernels = device->kernel_count;
    info->kernels = make_list(arena, info->n_kernels, sizeof **info->kernels);
    for (size_t i = 0; info->kernels && i < info->n_kernels; i++) {
        const ck_kernel_info *kernel = device->kernels[i];
        Ckwire__KernelInfo *wire = info->kernels[i];
        ckwire__kernel_info__init(wire);
        wire->name = TEXT(kernel->name);
        wire->instruction = TEXT(kernel->instruction);
        wire->a = (Ckwire__Dtype)kernel->a;
        wire->b = (Ckwire__Dtype)kernel->b;
        wire->c = (Ckwire__Dtype)kernel->c;
        wire->tf32 = kernel->tf32;
        wire->threads = kernel->threads;
        wire->n_block_tile = wire->n_waves = wire->n_wave_tile = 3;
        wire->block_tile = (int32_t *)kernel->block_tile;
        wire->waves = (int32_t *)kernel->waves;
        wire->wave_tile = (int32_t *)kernel->wave_tile;
        wire->max_m = kernel->max_m;
    }
}

static ck_status describe(Ckwire__Info *info, ck_engine *engine, const ck_session *session,
                          const Ckwire__GetInfo *wanted, ck_arena *arena, ck_error *error)
{
    const ck_device_info *device = ck_engine_device(engine);
    const ck_usage *usage = ck_engine_usage(engine);
    info->version = TEXT(PACKAGE_VERSION);
    info->tenant = TEXT(ck_session_tenant(session)->name);
    info->device = TEXT(device->name);
    info->arch = TEXT(device->arch);
    info->runtime = TEXT(device->runtime);
    info->gpu = device->gpu;
    info->f64_flops = device->rates.flops64;
    info->memory_budget = ck_engine_limits(engine)->memory;
    info->memory_resident = usage->memory_resident;
    info->memory_working = usage->memory_working;
    info->requests_served = usage->served;
    info->connections = usage->sessions;
    list_limits(info, &ck_session_tenant(session)->limits, arena);
    if (wanted->kernels)
        list_kernels(info, device, arena);
    return arena->exhausted ? ck_out_of_memory(error) : CK_OK;
}

/* Writes a field's key, then a number: its value, or the length of what follows. */
static uint8_t *put_field(uint8_t *at, const ProtobufCMessageDescriptor *type, const char *name,
                          uint64_t number)
{
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(type, name);
    const uint64_t key =
        field->id << 3 | (field->type == PROTOBUF_C_TYPE_MESSAGE ? PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED
                                                                 : PROTOBUF_C_WIRE_TYPE_VARINT);
    const uint64_t numbers[] = {key, number};
    for (size_t i = 0; i < CK_COUNT(numbers); i++) {
        uint64_t rest = numbers[i];
        for (; rest >= 0x80; rest >>= 7)
            *at++ = (uint8_t)(rest | 0x80);
        *at++ = (uint8_t)rest;
    }
    return at;
}

/* protobuf-c packs only whole messages, so the two that enclose the Info are written here. */
static void add_long_info(ck_outbox *outbox, uint64_t id, const Ckwire__Info *info, ck_outbox *tensors)
{
    const size_t own_bytes = ckwire__info__get_packed_size(info),
                 info_bytes = own_bytes + tensors->peer.backlog;
    uint8_t inner[32], outer[64];
    const size_t inner_bytes = put_field(inner, &ckwire__done__descriptor, "info", info_bytes) - inner;
    uint8_t *end = put_field(outer, &ckwire__server_message__descriptor, "id", id);
    const size_t outer_bytes =
        put_field(end, &ckwire__server_message__descriptor, "done", inner_bytes + info_bytes) - outer;
    uint8_t *frame = ck_outbox_reserve(outbox, CK_PREFIX_BYTES + outer_bytes + inner_bytes + own_bytes);
    if (frame) {
        ck_prefix_write((ck_prefix){outer_bytes + inner_bytes + info_bytes, 0}, frame);
        ckwire__info__pack(info,
                           mempcpy(mempcpy(frame + CK_PREFIX_BYTES, outer, outer_bytes), inner, inner_bytes));
    }
    ck_outbox_append(outbox, tensors);
}

void ck_encode_info(ck_outbox *outbox, uint64_t id, ck_engine *engine, const ck_session *session,
                    const Ckwire__GetInfo *wanted, ck_outbox *tensors)
{
    Ckwire__Info info = CKWIRE__INFO__INIT;
    Ckwire__Done done = CKWIRE__DONE__INIT;
    done.info = &info;
    ck_arena arena;
    ck_error error;
    ck_arena_init(&arena, CK_MAX_REPLY_BYTES);
    if (describe(&info, engine, session, wanted, &arena, &error) != CK_OK)
        ck_encode_error(outbox, id, &error);
    else if (tensors && tensors->peer.backlog > 0)
        add_long_info(outbox, id, &info, tensors);
    else
        add_done(&outbox->peer, id, &done);
    ck_arena_clear(&arena);
}
