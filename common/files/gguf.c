#include "common/files/gguf.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define TYPE_U32 4
#define TYPE_STRING 8
#define TYPE_ARRAY 9
#define TENSOR_F32 0
#define MAX_RANK 4
#define LEAST_TENSOR_BYTES 24 /* of its entry in the header */

/* Reading past the end gives zeros, and is noted. */
typedef struct gguf_cursor {
    const char *at;
    size_t left;
    bool overrun;
} gguf_cursor;

typedef struct span {
    const char *text;
    size_t length;
} span;

static span take(gguf_cursor *c, uint64_t count)
{
    c->overrun |= count > c->left;
    const span taken = {c->at, c->overrun ? 0 : count};
    c->at += taken.length;
    c->left -= taken.length;
    return taken;
}

static uint64_t take_number(gguf_cursor *c, size_t bytes)
{
    uint64_t value = 0;
    const span taken = take(c, bytes);
    memcpy(&value, taken.text, taken.length);
    return value;
}

static span take_string(gguf_cursor *c)
{
    return take(c, take_number(c, 8));
}

static bool is(span s, const char *text)
{
    return s.length == strlen(text) && memcmp(s.text, text, s.length) == 0;
}

static bool skip_value(gguf_cursor *c, uint64_t type, cktile_error *error)
{
    static const uint8_t widths[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    uint64_t count = 1;
    if (type == TYPE_ARRAY) {
        type = take_number(c, 4);
        count = take_number(c, 8);
    }
    if (type >= sizeof widths || type == TYPE_ARRAY)
        return ck_refuse(error, "its header has a value of the unsupported type %" PRIu64, type);
    for (uint64_t i = 0; i < count && !c->overrun; i++)
        take(c, type == TYPE_STRING ? take_number(c, 8) : widths[type]);
    return true;
}

/* A model's header may be very long, so its type is checked before the header is known to be whole. */
static bool read_keys(gguf_cursor *c, uint64_t count, const char *wanted, uint64_t *alignment,
                      cktile_error *error)
{
    bool typed = false, model = false;
    for (uint64_t i = 0; i < count && !c->overrun; i++) {
        const span key = take_string(c);
        const uint64_t type = take_number(c, 4);
        model |= is(key, "general.architecture");
        if (is(key, "general.type") && type == TYPE_STRING)
            typed = is(take_string(c), wanted);
        else if (is(key, "general.alignment") && type == TYPE_U32)
            *alignment = take_number(c, 4);
        else if (!skip_value(c, type, error))
            return false;
    }
    if (!typed && (model || !c->overrun))
        return ck_refuse(error, "it is a GGUF %s, not an %s", model ? "model" : "file of another type",
                         wanted);
    return *alignment || c->overrun || ck_refuse(error, "its general.alignment is 0");
}

static bool read_tensor(gguf_cursor *c, ck_gguf_tensor *tensor, cktile_error *error)
{
    const span name = take_string(c);
    const uint64_t rank = take_number(c, 4);
    const int shown = name.length < 200 ? (int)name.length : 200;
    if (rank > MAX_RANK)
        return ck_refuse(error, "'%.*s' has %" PRIu64 " dimensions", shown, name.text, rank);
    ck_dims shape = {0}; /* the columns come first */
    for (uint64_t i = 0; i < rank; i++)
        if (!ck_dims_append(&shape, (int64_t)take_number(c, 8), error))
            return false;
    if (take_number(c, 4) != TENSOR_F32)
        return ck_refuse(error, "'%.*s' is not f32", shown, name.text);
    *tensor = (ck_gguf_tensor){name.text, name.length, ck_dims_elements(&shape), rank ? shape.lengths[0] : 1,
                               take_number(c, 8)};
    return true;
}

static bool place_tensors(ck_gguf_tensor *tensors, size_t count, uint64_t start, uint64_t file_size,
                          cktile_error *error)
{
    const uint64_t room = file_size - start;
    for (ck_gguf_tensor *t = tensors; t < tensors + count; t++) {
        if (start > file_size || t->offset > room || (uint64_t)t->count * sizeof(float) > room - t->offset)
            return ck_refuse(error, "it is cut short: its tensors pass the end of the file");
        t->offset += start;
    }
    return true;
}

bool ck_gguf_parse(const void *bytes, size_t count, uint64_t file_size, const char *type,
                   ck_gguf_tensor **tensors, size_t *tensor_count, cktile_error *error)
{
    *tensors = NULL;
    *tensor_count = 0;
    gguf_cursor c = {bytes, count, false};
    take(&c, strlen(CK_GGUF_MAGIC));
    const uint32_t version = (uint32_t)take_number(&c, 4);
    if (version && version % 65536 == 0)
        return ck_refuse(error, "it is big-endian GGUF, which is not read");
    if (version != 2 && version != 3 && !c.overrun)
        return ck_refuse(error, "it is in version %" PRIu32 " of GGUF, and versions 2 and 3 are read",
                         version);

    const uint64_t stated = take_number(&c, 8), keys = take_number(&c, 8);
    uint64_t alignment = 32;
    if (!read_keys(&c, keys, type, &alignment, error))
        return false;
    c.overrun |= stated > c.left / LEAST_TENSOR_BYTES;
    if (!c.overrun && !(*tensors = calloc(stated + 1, sizeof **tensors)))
        return ck_no_memory(error);
    while (!c.overrun && *tensor_count < stated)
        if (!read_tensor(&c, &(*tensors)[(*tensor_count)++], error))
            return false;
    if (c.overrun)
        return count < file_size ? ck_refuse(error, "its header is over the limit of %zu bytes", count)
                                 : ck_refuse(error, "it is cut short, within its header");
    const uint64_t start = (count - c.left + alignment - 1) / alignment * alignment;
    return place_tensors(*tensors, *tensor_count, start, file_size, error);
}
