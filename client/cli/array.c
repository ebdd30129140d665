#include "client/cli/array.h"

#include "common/files/meaning.h"
#include "common/files/name.h"
#include "common/files/writer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Block scales share the elements' memory, at this alignment. */
#define SCALE_ALIGNMENT 64

/* An array of the weight's type and shape, with tensor scales of 1 and no elements yet. */
static bool describe(const ck_weight *weight, ck_array **array, cktile_error *error)
{
    const size_t rank = weight->shape.rank, scale_count = weight->tensor_scale_count;
    ck_array *self = *array = calloc(1, sizeof *self + 2 * rank * sizeof *self->axes);
    if (!self)
        return ck_no_memory(error);
    const ck_matrix_box all = ck_weight_box(weight);
    memcpy(self->axes, weight->shape.lengths, rank * sizeof *self->axes);
    self->scale_bytes = all.rows * ck_row_scales(weight->dtype, all.columns);
    self->operand = (cktile_operand){
        .size = sizeof self->operand,
        .dtype = weight->dtype,
        .bytes = all.rows * ck_row_bytes(weight->dtype, all.columns),
        .tensor_scales = scale_count ? calloc(scale_count, sizeof(float)) : NULL,
        .tensor_scale_count = scale_count,
        .rank = rank,
        .lengths = self->axes,
    };
    if (scale_count && !self->operand.tensor_scales)
        return ck_no_memory(error);
    for (size_t i = 0; i < scale_count; i++)
        self->operand.tensor_scales[i] = 1;
    return true;
}

static bool allocate(cktile_client *client, ck_array *array, cktile_error *error)
{
    cktile_operand *operand = &array->operand;
    const size_t scales_at = (operand->bytes / SCALE_ALIGNMENT + 1) * SCALE_ALIGNMENT;
    const size_t bytes = scales_at + array->scale_bytes;
    array->client = client;
    if (client && cktile_alloc(client, bytes, &operand->data) != CKTILE_OK)
        return ck_refuse(error, "%s", cktile_last_result(client)->message);
    if (!client)
        operand->data = calloc(bytes, 1);
    if (!operand->data)
        return ck_refuse(error, "out of memory for a tensor of %zu bytes", operand->bytes);
    if (ck_dtype_scale_block(operand->dtype))
        operand->scales = (char *)operand->data + scales_at;
    return true;
}

static bool keep_if(bool made, ck_array **array)
{
    if (!made) {
        ck_array_free(*array);
        *array = NULL;
    }
    return made;
}

static bool make_shape(size_t rank, const int64_t *lengths, ck_dims *shape, cktile_error *error)
{
    *shape = (ck_dims){0};
    for (size_t i = 0; i < rank; i++)
        if (!ck_dims_append(shape, lengths[i], error))
            return false;
    return true;
}

bool ck_array_create(cktile_client *client, cktile_dtype dtype, size_t rank, const int64_t *lengths,
                     size_t tensor_scale_count, ck_array **array, cktile_error *error)
{
    *array = NULL;
    ck_dims shape;
    if (!ck_element_of(dtype))
        return ck_refuse(error, "type %d is unknown", dtype);
    if (!make_shape(rank, lengths, &shape, error))
        return false;
    const ck_weight weight = ck_weight_make(NULL, dtype, &shape, (int64_t)tensor_scale_count);
    return keep_if(describe(&weight, array, error) && allocate(client, *array, error), array);
}

/* Fortran order costs nothing as strides: the weight is then read as it lies. */
static void keep_fortran_order(ck_weight *weight, ck_array *array)
{
    const size_t rank = weight->shape.rank;
    if (!weight->fortran_order || ck_dtype_is_quantized(weight->dtype) || !ck_dims_elements(&weight->shape))
        return;
    int64_t *strides = array->axes + rank;
    for (size_t i = 0; i < rank; i++)
        strides[i] = i ? strides[i - 1] * array->axes[i - 1] : 1;
    array->operand.strides = strides;
    weight->fortran_order = false;
}

static bool read_weight(cktile_client *client, ck_weight *weight, bool elements, ck_array **array,
                        cktile_error *error)
{
    if (!describe(weight, array, error))
        return false;
    const cktile_operand *operand = &(*array)->operand;
    keep_fortran_order(weight, *array);
    if (!ck_weight_read_tensor_scales(weight, operand->tensor_scales, error))
        return false;
    return !elements ||
           (allocate(client, *array, error) &&
            ck_weight_read(weight, ck_weight_box(weight), operand->data, operand->scales, error));
}

/* In place. The array has been read as if it held f64. */
static bool narrow(const char *name, cktile_operand *operand, cktile_error *error)
{
    char *data = operand->data;
    for (size_t i = 0; data && i < operand->bytes / sizeof(int64_t); i++) {
        int64_t wide;
        memcpy(&wide, data + i * sizeof wide, sizeof wide);
        if (wide < INT32_MIN || wide > INT32_MAX)
            return ck_refuse(error, "%.300s: it holds %" PRId64 ", which does not fit i32", name, wide);
        memcpy(data + i * sizeof(int32_t), &(int32_t){(int32_t)wide}, sizeof(int32_t));
    }
    operand->dtype = CKTILE_I32;
    operand->bytes /= 2;
    return true;
}

static bool read_as(cktile_client *client, const char *name, ck_weight *weight, cktile_dtype from,
                    bool elements, ck_array **array, cktile_error *error)
{
    const bool narrows = from == CKTILE_I32 && weight->element == ck_element_named("I64");
    if (narrows)
        weight->dtype = CKTILE_F64;
    return ck_weight_settle(weight, from, error) && read_weight(client, weight, elements, array, error) &&
           (!narrows || narrow(name, &(*array)->operand, error));
}

typedef enum read_mode {
    READ_HEADER,
    READ_AS_STORED,
    READ_SCALED,
} read_mode;

static bool read_named(cktile_client *client, const char *text, cktile_dtype from, read_mode how,
                       ck_array **array, cktile_error *error)
{
    *array = NULL;
    ck_name name;
    ck_model model = {0};
    ck_weight *weight;
    const bool done = ck_name_of_input(text, &name, error) && ck_model_open(name.path, &model, error) &&
                      (how != READ_SCALED || ck_model_apply_fp8_scales(&model, error)) &&
                      ck_model_pick(&model, name.tensor, &weight, error) &&
                      (how != READ_SCALED || ck_model_check_one(&model, weight, error)) &&
                      read_as(client, text, weight, from, how != READ_HEADER, array, error);
    if (done)
        (*array)->has_fp8_scales = weight->fp8.codes || ck_model_fp8_scales(&model, weight);
    ck_model_close(&model);
    free(name.path);
    return keep_if(done, array);
}

bool ck_array_load(cktile_client *client, const char *name, cktile_dtype from, ck_array **array,
                   cktile_error *error)
{
    return read_named(client, name, from, READ_AS_STORED, array, error);
}

bool ck_array_load_weight(cktile_client *client, const char *name, cktile_dtype from, ck_array **array,
                          cktile_error *error)
{
    return read_named(client, name, from, READ_SCALED, array, error);
}

bool ck_array_peek(const char *name, cktile_dtype from, ck_array **array, cktile_error *error)
{
    return read_named(NULL, name, from, READ_HEADER, array, error);
}

/* An input that does not open is reported when it is loaded. */
static bool is_input(const char *path, const char *input)
{
    cktile_error ignored;
    ck_name name;
    ck_shards shards = {0};
    const bool same = ck_name_of_input(input, &name, &ignored) &&
                      (ck_paths_are_one(name.path, path) ||
                       (ck_shards_open(name.path, &shards, &ignored) && ck_shards_include(&shards, path)));
    ck_shards_close(&shards);
    free(name.path);
    return same;
}

bool ck_array_check_output(const char *name, cktile_dtype dtype, const char *const *inputs, size_t count,
                           cktile_error *error)
{
    ck_name target;
    ck_container container;
    bool fine = ck_name_of_output(name, &target, &container, error) &&
                ck_container_check(container, target.path, dtype, error) &&
                ck_output_check(target.path, false, error);
    for (size_t i = 0; fine && i < count; i++)
        if (inputs[i] && ck_path_exists(target.path) && is_input(target.path, inputs[i]))
            fine = ck_refuse(error, "%s: the output may not be one of the inputs", target.path);
    fine = fine && ck_model_check_replacement(target.path, target.tensor, error);
    free(target.path);
    return fine;
}

static bool write_file(const char *path, ck_container container, ck_weight *const *weights,
                       const ck_named_array *arrays, size_t count, bool trial, cktile_error *error)
{
    ck_output *output;
    ck_writer writer = {0};
    bool done = ck_output_begin(path, false, &output, error) &&
                (container == CK_CONTAINER_NPY
                     ? ck_writer_begin_npy(&writer, output, *weights, error)
                     : ck_writer_begin_safetensors(&writer, output, NULL, weights, count, NULL, error));
    for (size_t i = 0; done && !trial && i < count; i++) {
        const cktile_operand *operand = &arrays[i].array->operand;
        done =
            ck_weight_write(weights[i], ck_weight_box(weights[i]), operand->data, operand->scales, error) &&
            ck_weight_write_tensor_scales(weights[i], operand->tensor_scales, error);
    }
    done = done && (trial || (ck_writer_finish(&writer, error) && ck_output_commit(output, error)));
    ck_writer_close(&writer);
    ck_output_end(output);
    return done;
}

/* The caller frees the weight's scale_text. */
static bool make_weight(const char *path, const ck_named_array *named, ck_weight *weight, cktile_error *error)
{
    const cktile_operand *operand = &named->array->operand;
    ck_dims shape;
    if (operand->strides || operand->offset || operand->transform_count)
        return ck_refuse(error, "%s: only a packed tensor can be saved", path);
    if (!make_shape(operand->rank, operand->lengths, &shape, error))
        return false;
    *weight = ck_weight_make(named->name, operand->dtype, &shape, (int64_t)operand->tensor_scale_count);
    if (operand->dtype != CKTILE_FP4)
        return true;
    weight->scale_text = ck_scale_text(operand->tensor_scales, weight->tensor_scale_count);
    return weight->scale_text || ck_no_memory(error);
}

/* A trial stops once the header has been made. */
static bool save(const char *path, ck_container container, const ck_named_array *arrays, size_t count,
                 bool trial, cktile_error *error)
{
    ck_weight *weights = calloc(count + 1, sizeof *weights), **list = calloc(count + 1, sizeof(ck_weight *));
    bool done = (weights && list) || ck_no_memory(error);
    for (size_t i = 0; done && i < count; i++) {
        list[i] = &weights[i];
        done = ck_container_check(container, path, arrays[i].array->operand.dtype, error) &&
               make_weight(path, &arrays[i], list[i], error);
    }
    done = done && write_file(path, container, list, arrays, count, trial, error);
    for (size_t i = 0; weights && i < count; i++)
        free((char *)weights[i].scale_text);
    free(list);
    free(weights);
    return done;
}

bool ck_array_save(const char *name, const ck_array *array, cktile_error *error)
{
    ck_name target;
    ck_container container;
    const bool done =
        ck_name_of_output(name, &target, &container, error) &&
        save(target.path, container,
             &(ck_named_array){target.tensor ? target.tensor : CK_DEFAULT_NAME, array}, 1, false, error);
    free(target.path);
    return done;
}

bool ck_array_names_whole_file(const char *name)
{
    ck_name target;
    ck_container container;
    cktile_error unused;
    const bool whole = ck_name_of_output(name, &target, &container, &unused) && name[0] != '@' &&
                       container == CK_CONTAINER_SAFETENSORS && !target.tensor;
    free(target.path);
    return whole;
}

bool ck_array_save_all(const char *path, const ck_named_array *arrays, size_t count, cktile_error *error)
{
    return save(path, CK_CONTAINER_SAFETENSORS, arrays, count, false, error);
}

bool ck_array_check_all(const char *path, const ck_named_array *arrays, size_t count, cktile_error *error)
{
    return save(path, CK_CONTAINER_SAFETENSORS, arrays, count, true, error);
}

void ck_array_free(ck_array *array)
{
    if (!array)
        return;
    if (!array->client)
        free(array->operand.data);
    else if (array->operand.data)
        cktile_free(array->client, array->operand.data);
    free(array->operand.tensor_scales);
    free(array);
}
