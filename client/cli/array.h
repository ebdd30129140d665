/*
 * Tensors in host memory, and the .npy and safetensors files that they come from and go to.
 *
 * A name is `x.npy`, `file.safetensors`, `file.safetensors:tensor` or, to read, `folder:tensor`. A quantized
 * tensor goes by its base name. A call that returns false has put the cause, with the file's name, in
 * `error`.
 */
#ifndef CK_CLI_ARRAY_H
#define CK_CLI_ARRAY_H

#include <cktile.h>
#include <stdbool.h>

/* `operand` is ready for any call of the library. All that it points to belongs to the array. */
typedef struct ck_array {
    cktile_operand operand; /* strides are NULL, except for a .npy in Fortran order */
    size_t scale_bytes;     /* at operand.scales */
    cktile_client *client;  /* whose memory holds the elements; NULL for ordinary memory */
    bool has_fp8_scales;    /* it is from FP8 codes that have scales beside them, applied or not */
    int64_t axes[];         /* the lengths, then the strides */
} ck_array;

/*
 * A packed array of zeros whose tensor scales, if its type has any, are 1; a count of 0 means one.
 * With a client the memory comes from cktile_alloc, and the array must be freed before the client is.
 */
bool ck_array_create(cktile_client *client, cktile_dtype dtype, size_t rank, const int64_t *lengths,
                     size_t tensor_scale_count, ck_array **array, cktile_error *error);

/*
 * Reads a tensor, in native byte order and with its scales. `from` names the type where the file has only
 * raw bytes or unsigned integers of that width; it is ignored where the file names a type, and may be 0.
 * CKTILE_I32 also narrows 64-bit integers, and refuses one that does not fit.
 */
bool ck_array_load(cktile_client *client, const char *name, cktile_dtype from, ck_array **array,
                   cktile_error *error);

/* The same, but FP8 codes that have scales beside them become the f32 values that they stand for. */
bool ck_array_load_weight(cktile_client *client, const char *name, cktile_dtype from, ck_array **array,
                          cktile_error *error);

/* As ck_array_load, without reading the elements: `data` and `scales` stay NULL. */
bool ck_array_peek(const char *name, cktile_dtype from, ck_array **array, cktile_error *error);

/*
 * Before the work: whether `name` can be written, can hold `dtype` (0: not known yet) and is none of the
 * files that `inputs` name. Entries of `inputs` that are NULL or name no file, such as `@w`, are passed over.
 * `file.safetensors:tensor` is refused where that file holds other tensors.
 */
bool ck_array_check_output(const char *name, cktile_dtype dtype, const char *const *inputs, size_t count,
                           cktile_error *error);

/*
 * Writes a packed array. The file appears whole or not at all, also on a signal or a full disk.
 * In safetensors the tensor is `weight` unless `name` says otherwise, and quantized types get the plain
 * layout.
 */
bool ck_array_save(const char *name, const ck_array *array, cktile_error *error);

typedef struct ck_named_array {
    const char *name;
    const ck_array *array;
} ck_named_array;

/* Whether a name is that of a safetensors file, and not of a tensor in one. */
bool ck_array_names_whole_file(const char *name);

/* As ck_array_save, for several arrays in such a file. */
bool ck_array_save_all(const char *path, const ck_named_array *arrays, size_t count, cktile_error *error);

/* Before the work: whether such a file can be begun, and can hold arrays of these names, types and shapes. */
bool ck_array_check_all(const char *path, const ck_named_array *arrays, size_t count, cktile_error *error);

/* NULL is fine. */
void ck_array_free(ck_array *array);

#endif
