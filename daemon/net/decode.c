#include "daemon/net/decode.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/engine/memory/names.h"

/* protobuf-c may take 48 times a message's size to unpack it. */
#define UNPACKED_FACTOR 64

static ck_status take(ck_arena *arena, size_t count, size_t size, void *pointer, ck_error *error)
{
    void *memory = ck_arena_allocate(arena, count * size);
    if (!memory)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "no memory to decode the request");
    memset(memory, 0, count * size);
    memcpy(pointer, &memory, sizeof memory);
    return CK_OK;
}

static ck_place_spec decode_place(const Ckwire__Place *place)
{
    return place ? (ck_place_spec){true, place->region, place->offset} : (ck_place_spec){0};
}

static void decode_host(const Ckwire__HostTensor *host, bool output, ck_operand_spec *spec)
{
    spec->kind = CK_SPEC_HOST;
    spec->slot = host->slot;
    spec->host = (ck_tensor_spec){(int32_t)host->dtype, host->n_shape, host->shape,
                                  output ? host->tensor_scale_count : (int64_t)host->n_tensor_scales};
    spec->places[CK_PLANE_DATA] = decode_place(host->data);
    spec->places[CK_PLANE_SCALES] = decode_place(host->scales);
    spec->tensor_scales = !output && host->n_tensor_scales > 0 ? host->tensor_scales : NULL;
}

static ck_status decode_view(const Ckwire__Operand *operand, ck_arena *arena, ck_operand_spec *spec,
                             ck_error *error)
{
    const Ckwire__Layout *layout = operand->layout;
    if (layout) {
        spec->has_layout = true;
        spec->rank = layout->n_lengths;
        spec->lengths = layout->lengths;
        spec->stride_count = layout->n_strides;
        spec->strides = layout->strides;
        spec->offset = layout->offset;
    }
    ck_transform_spec *transforms = NULL;
    CK_TRY(take(arena, operand->n_transforms, sizeof *transforms, &transforms, error));
    for (size_t i = 0; i < operand->n_transforms; i++) {
        const Ckwire__Transform *t = operand->transforms[i];
        transforms[i] =
            (ck_transform_spec){(int32_t)t->kind, t->n_lower, t->n_upper, t->n_lengths, t->n_values,
                                t->lower,         t->upper,   t->lengths, t->values};
    }
    spec->transforms = transforms;
    spec->transform_count = operand->n_transforms;
    return CK_OK;
}

static ck_status decode_operand(const Ckwire__Operand *operand, bool output, ck_arena *arena,
                                const ck_operand_spec **decoded, ck_error *error)
{
    ck_operand_spec *spec = NULL;
    CK_TRY(take(arena, 1, sizeof *spec, &spec, error));
    *decoded = spec;
    if (operand->tensor_case == CKWIRE__OPERAND__TENSOR_HOST)
        decode_host(operand->host, output, spec);
    else if (operand->tensor_case == CKWIRE__OPERAND__TENSOR_NAME)
        *spec = (ck_operand_spec){.kind = CK_SPEC_NAME, .name = operand->name};
    else
        *spec = (ck_operand_spec){.kind = CK_SPEC_ID,
                                  .id = operand->tensor_case == CKWIRE__OPERAND__TENSOR_ID ? operand->id : 0};
    return decode_view(operand, arena, spec, error);
}

/* ---- Operations ---- */

/* A request whose tasks are one group of one operation. Their operands are still to be decoded. */
static ck_status begin_group(ck_operation_id id, ck_options options, size_t count, ck_arena *arena,
                             ck_request *request, ck_task_spec **tasks, ck_error *error)
{
    request->kind = id;
    CK_TRY(take(arena, count, sizeof **tasks, tasks, error));
    for (size_t i = 0; i < count; i++)
        (*tasks)[i] = (ck_task_spec){ck_operations[id], options, .joins = i > 0};
    request->tasks = *tasks;
    request->task_count = count;
    return CK_OK;
}

typedef const Ckwire__Operand *by_role[CK_MAX_ROLES];

static ck_status decode_operands(by_role operands, ck_arena *arena, ck_task_spec *task, ck_error *error)
{
    for (int role = 0; role < CK_MAX_ROLES; role++)
        if (operands[role])
            CK_TRY(decode_operand(operands[role], task->operation->outputs >> role & 1, arena,
                                  &task->operands[role], error));
    return CK_OK;
}

static ck_status decode_task(ck_operation_id id, ck_options options, by_role operands, ck_arena *arena,
                             ck_request *request, ck_error *error)
{
    ck_task_spec *task = NULL;
    CK_TRY(begin_group(id, options, 1, arena, request, &task, error));
    return decode_operands(operands, arena, task, error);
}

static ck_status decode_gemm(const Ckwire__Gemm *gemm, const ck_limits *limits, ck_arena *arena,
                             ck_request *request, ck_error *error)
{
    const ck_options options = {
        .gemm = {gemm->has_alpha_case == CKWIRE__GEMM__HAS_ALPHA_ALPHA ? gemm->alpha : 1, gemm->beta,
                 (int32_t)gemm->activation, gemm->split_k, gemm->allow_tf32,
                 *gemm->kernel ? gemm->kernel : NULL, (int32_t)gemm->gate, gemm->gate_limit,
                 gemm->up_offset}};
    const size_t count = ck_min((int64_t)gemm->n_products, limits->max_products);
    ck_task_spec *tasks = NULL;
    CK_TRY(begin_group(CK_GEMM, options, count, arena, request, &tasks, error));
    for (size_t i = 0; i < count; i++) {
        const Ckwire__Product *p = gemm->products[i];
        const Ckwire__Operand *c = gemm->beta != 0 ? p->c : NULL;
        CK_TRY(decode_operands((by_role){p->a, p->b, p->d, c, p->bias, p->scale_a, p->scale_b, p->ids}, arena,
                               &tasks[i], error));
    }
    if (count < gemm->n_products)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "%zu products are over max_products, %" PRId64,
                       gemm->n_products, limits->max_products);
    if (count == 0)
        return ck_fail(error, CK_INVALID_ARGUMENT, "the request has no product");
    return options.gemm.kernel ? ck_name_check(options.gemm.kernel, error) : CK_OK;
}

/* Numbers that are too large for their fields stay too large for validation. */
static ck_status decode_step(const Ckwire__Step *given, size_t index, ck_map_step *step, ck_error *error)
{
    const int64_t function = (int32_t)given->function;
    if (function <= CK_FN_NONE || function >= CK_FN_END)
        return CK_INVALID("step %zu of the map has the unknown function %" PRId64, index, function);
    *step = (ck_map_step){(uint8_t)function, (uint8_t)ck_min((uint32_t)given->dtype, UINT8_MAX), {0}};
    const size_t count = ck_traits_of(step->function).arguments;
    if (given->n_arguments != count)
        return CK_INVALID("step %zu of the map has %zu arguments, and its function takes %zu", index,
                          given->n_arguments, count);
    for (size_t i = 0; i < count; i++)
        step->arguments[i] = (uint8_t)ck_min(given->arguments[i], UINT8_MAX);
    return CK_OK;
}

static ck_status decode_map(const Ckwire__Map *map, ck_arena *arena, ck_request *request, ck_error *error)
{
    request->kind = CK_MAP;
    if (map->n_inputs > CK_MAP_INPUTS || map->n_constants > CK_MAP_CONSTANTS || map->n_steps > CK_MAP_STEPS)
        return CK_INVALID(
            "the map has %zu inputs, %zu constants and %zu steps, and the limits are %d, %d and %d",
            map->n_inputs, map->n_constants, map->n_steps, CK_MAP_INPUTS, CK_MAP_CONSTANTS, CK_MAP_STEPS);
    ck_options options = {.map = {(int32_t)map->n_inputs, (int32_t)map->n_constants, (int32_t)map->n_steps,
                                  .result = (int32_t)ck_min(map->result, UINT8_MAX)}};
    for (size_t i = 0; i < map->n_constants; i++)
        options.map.constants[i] = map->constants[i];
    for (size_t i = 0; i < map->n_steps; i++)
        CK_TRY(decode_step(map->steps[i], i, &options.map.steps[i], error));
    by_role operands = {[CK_MAP_INPUTS] = map->output};
    for (size_t i = 0; i < map->n_inputs; i++)
        operands[i] = map->inputs[i];
    return decode_task(CK_MAP, options, operands, arena, request, error);
}

static ck_status decode_reduce(const Ckwire__Reduce *reduce, ck_arena *arena, ck_request *request,
                               ck_error *error)
{
    const ck_options options = {.reduce = {(int32_t)reduce->reduction, ck_max(reduce->axis_count, 1)}};
    return decode_task(CK_REDUCE, options, (by_role){reduce->source, reduce->target}, arena, request, error);
}

static ck_status decode_norm(const Ckwire__Norm *norm, ck_arena *arena, ck_request *request, ck_error *error)
{
    const ck_options options = {.normalize = {(int32_t)norm->kind, norm->epsilon}};
    return decode_task(CK_NORM, options, (by_role){norm->source, norm->target, norm->weight, norm->bias},
                       arena, request, error);
}

static ck_status decode_softmax(const Ckwire__Softmax *softmax, ck_arena *arena, ck_request *request,
                                ck_error *error)
{
    const ck_options options = {.normalize = {softmax->log ? CK_LOG_SOFTMAX : CK_SOFTMAX_PLAIN,
                                              softmax->scale != 0 ? softmax->scale : 1}};
    return decode_task(CK_SOFTMAX, options, (by_role){softmax->source, softmax->target}, arena, request,
                       error);
}

static ck_status decode_convert(const Ckwire__Convert *convert, ck_arena *arena, ck_request *request,
                                ck_error *error)
{
    const ck_options options = {.convert = {.rule = (int32_t)convert->rule,
                                            .scale = convert->scale,
                                            .measure = convert->measure,
                                            .stochastic = convert->stochastic,
                                            .seed = convert->seed,
                                            .first_index = convert->first_index}};
    return decode_task(CK_CONVERT, options, (by_role){convert->source, convert->target, convert->importance},
                       arena, request, error);
}

static ck_status decode_attention(const Ckwire__Attention *a, ck_arena *arena, ck_request *request,
                                  ck_error *error)
{
    const ck_options options = {.attention = {a->scale, a->soft_cap, a->window, a->causal}};
    return decode_task(CK_ATTENTION, options,
                       (by_role){a->q, a->k, a->v, a->output, a->bias, a->sinks, a->begin, a->end}, arena,
                       request, error);
}

static ck_status decode_gather(const Ckwire__Gather *gather, ck_arena *arena, ck_request *request,
                               ck_error *error)
{
    return decode_task(CK_GATHER, (ck_options){.indexing.axis = gather->axis},
                       (by_role){gather->source, gather->indices, gather->output}, arena, request, error);
}

static ck_status decode_scatter(const Ckwire__Scatter *scatter, ck_arena *arena, ck_request *request,
                                ck_error *error)
{
    return decode_task(CK_SCATTER, (ck_options){.indexing.axis = scatter->axis},
                       (by_role){scatter->source, scatter->indices, scatter->target, scatter->initial}, arena,
                       request, error);
}

static ck_status decode_top_k(const Ckwire__TopK *top_k, ck_arena *arena, ck_request *request,
                              ck_error *error)
{
    return decode_task(CK_TOP_K, (ck_options){.ranking = {0}},
                       (by_role){top_k->values, top_k->indices, top_k->source}, arena, request, error);
}

static ck_status decode_search(const Ckwire__Search *search, ck_arena *arena, ck_request *request,
                               ck_error *error)
{
    return decode_task(CK_SEARCH, (ck_options){.ranking = {0}},
                       (by_role){search->scores, search->indices, search->queries, search->vectors,
                                 search->scale, search->bias},
                       arena, request, error);
}

/* ---- Programs ---- */

static ck_status decode_run(const Ckwire__Run *run, ck_arena *arena, ck_request *request, ck_error *error)
{
    const size_t count = ck_min((int64_t)run->n_bindings, CK_MAX_PARAMETERS);
    ck_task_spec *tasks = NULL;
    CK_TRY(begin_group(CK_COPY, (ck_options){.convert = {0}}, count, arena, request, &tasks, error));
    request->kind = CK_RUN;
    request->handle = run->program;
    for (size_t i = 0; i < count; i++)
        CK_TRY(decode_operands((by_role){run->bindings[i]->input, run->bindings[i]->output}, arena, &tasks[i],
                               error));
    if (count < run->n_bindings)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "%zu bindings are over max_parameters, %d",
                       run->n_bindings, CK_MAX_PARAMETERS);
    return CK_OK;
}

/* ---- Requests ---- */

static ck_status set(ck_request *request, int kind, uint64_t handle, const char *name)
{
    request->kind = kind;
    request->handle = handle;
    request->name = name;
    return CK_OK;
}

ck_status ck_decode(const Ckwire__ClientMessage *message, const ck_limits *limits, ck_arena *arena,
                    ck_request *request, ck_error *error)
{
    *request = (ck_request){.id = message->id, .deadline_ms = message->deadline_ms, .fd = -1};
    switch (message->body_case) {
    case CKWIRE__CLIENT_MESSAGE__BODY_GEMM:
        return decode_gemm(message->gemm, limits, arena, request, error);
    case CKWIRE__CLIENT_MESSAGE__BODY_COPY:
        return decode_task(CK_COPY, (ck_options){.convert = {0}},
                           (by_role){message->copy->source, message->copy->target}, arena, request, error);
    case CKWIRE__CLIENT_MESSAGE__BODY_MAP:
        return decode_map(message->map, arena, request, error);
    case CKWIRE__CLIENT_MESSAGE__BODY_REDUCE:
        return decode_reduce(message->reduce, arena, request, error);
    case CKWIRE__CLIENT_MESSAGE__BODY_NORM:
        return decode_norm(message->norm, arena, request, error);
    case CKWIRE__CLIENT_MESSAGE__BODY_SOFTMAX:
        return decode_softmax(message->softmax, arena, request, error);
    case CKWIRE__CLIENT_MESSAGE__BODY_CONVERT:
        return decode_convert(message->convert, arena, request, error);
    case CKWIRE__CLIENT_MESSAGE__BODY_ATTENTION:
        return decode_attention(message->attention, arena, request, error);
    case CKWIRE__CLIENT_MESSAGE__BODY_GATHER:
        return decode_gather(message->gather, arena, request, error);
    case CKWIRE__CLIENT_MESSAGE__BODY_SCATTER:
        return decode_scatter(message->scatter, arena, request, error);
    case CKWIRE__CLIENT_MESSAGE__BODY_TOP_K:
        return decode_top_k(message->top_k, arena, request, error);
    case CKWIRE__CLIENT_MESSAGE__BODY_SEARCH:
        return decode_search(message->search, arena, request, error);
    case CKWIRE__CLIENT_MESSAGE__BODY_RUN:
        return decode_run(message->run, arena, request, error);
    case CKWIRE__CLIENT_MESSAGE__BODY_DEFINE:
        request->part = (ck_program_part){message->define->definition.data, message->define->definition.len,
                                          message->define->weights, message->define->n_weights,
                                          message->define->last ? ck_decode_program : NULL};
        return set(request, CK_REQUEST_DEFINE, message->define->program, NULL);
    case CKWIRE__CLIENT_MESSAGE__BODY_CREATE:
        request->create = (ck_tensor_spec){(int32_t)message->create->dtype, message->create->n_shape,
                                           message->create->shape, message->create->tensor_scale_count};
        return set(request, CK_REQUEST_CREATE, message->create->tensor, NULL);
    case CKWIRE__CLIENT_MESSAGE__BODY_OPEN:
        request->opens_program = message->open->program;
        request->weight_of = message->open->weight_of;
        request->weight = message->open->weight;
        return set(request, CK_REQUEST_OPEN, message->open->tensor, message->open->name);
    case CKWIRE__CLIENT_MESSAGE__BODY_RELEASE:
        return set(request, CK_REQUEST_RELEASE, message->release->tensor, NULL);
    case CKWIRE__CLIENT_MESSAGE__BODY_NAME:
        request->publish = message->name->publish;
        return set(request, CK_REQUEST_NAME, message->name->tensor, message->name->name);
    case CKWIRE__CLIENT_MESSAGE__BODY_REMOVE:
        return set(request, CK_REQUEST_REMOVE, 0, message->remove->name);
    case CKWIRE__CLIENT_MESSAGE__BODY_SHARE:
        request->region_bytes = message->share->bytes;
        return set(request, CK_REQUEST_SHARE, message->share->region, NULL);
    case CKWIRE__CLIENT_MESSAGE__BODY_UNSHARE:
        return set(request, CK_REQUEST_UNSHARE, message->unshare->region, NULL);
    default:
        return ck_fail(error, CK_UNIMPLEMENTED, "the message holds no request that this daemon knows");
    }
}

/* ---- Definitions ---- */

static bool has_feature(const char *name)
{
    for (int row = 0; row < CK_OPERATIONS; row++)
        for (int i = 0; i < CK_MAX_FEATURES && ck_operations[row]->features[i]; i++)
            if (strcmp(ck_operations[row]->features[i], name) == 0)
                return true;
    return false;
}

static ck_status read_operation(const ProtobufCBinaryData *bytes, ck_program_reader *reader, ck_arena *arena,
                                ck_error *error)
{
    ProtobufCMessage *message = NULL;
    ck_request request;
    CK_TRY(ck_message_read(&ckwire__client_message__descriptor, bytes->data, bytes->len, arena, &message,
                           error));
    CK_TRY(ck_decode((Ckwire__ClientMessage *)message, reader->limits, arena, &request, error));
    if (request.kind >= CK_OPERATIONS || request.kind == CK_RUN)
        return ck_fail(error, CK_INVALID_ARGUMENT, "it is not an operation that a program can hold");
    return reader->add(reader, request.tasks, request.task_count, error);
}

static ck_status read_program(const Ckwire__Program *program, ck_program_reader *reader, ck_arena *arena,
                              ck_error *error)
{
    for (size_t i = 0; i < program->n_features; i++) {
        CK_TRY(ck_name_check(program->features[i], error));
        if (!has_feature(program->features[i]))
            return ck_fail(error, CK_UNIMPLEMENTED, "the daemon lacks the feature \"%s\": upgrade cktiled",
                           program->features[i]);
    }
    ck_variable_spec *variables = NULL;
    CK_TRY(take(arena, program->n_variables, sizeof *variables, &variables, error));
    for (size_t i = 0; i < program->n_variables; i++) {
        const Ckwire__Variable *v = program->variables[i];
        variables[i] = (ck_variable_spec){
            (int32_t)v->kind, v->name, {(int32_t)v->dtype, v->n_shape, v->shape, v->tensor_scale_count}};
    }
    CK_TRY(reader->begin(reader, variables, program->n_variables, program->n_operations, error));
    for (size_t i = 0; i < program->n_operations; i++) {
        ck_arena own;
        ck_arena_init(&own, ck_decode_allowance(program->operations[i].len, reader->limits));
        const ck_status status = read_operation(&program->operations[i], reader, &own, error);
        ck_arena_clear(&own);
        if (status != CK_OK) {
            ck_error_prefix(error, "operation %zu", i);
            return status;
        }
    }
    return CK_OK;
}

ck_status ck_decode_program(const uint8_t *definition, size_t size, ck_program_reader *reader,
                            ck_error *error)
{
    ck_arena arena;
    ProtobufCMessage *message = NULL;
    ck_arena_init(&arena, ck_decode_allowance(size, reader->limits));
    ck_status status =
        ck_message_read(&ckwire__program__descriptor, definition, size, &arena, &message, error);
    if (status == CK_OK)
        status = read_program((Ckwire__Program *)message, reader, &arena, error);
    else
        ck_error_prefix(error, "the program's definition");
    ck_arena_clear(&arena);
    return status;
}

size_t ck_decode_allowance(size_t message_bytes, const ck_limits *limits)
{
    return UNPACKED_FACTOR * message_bytes + CK_MIB +
           limits->max_products * (sizeof(ck_task_spec) + CK_MAX_ROLES * sizeof(ck_operand_spec));
}
