#include "common/files/program.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/files/file.h"
#include "common/files/npy.h"
#include "common/files/safetensors.h"

#define VERSION_KEY "cktile.program"
#define VERSION "1"
#define CHECKSUM_KEY "cktile.sha256."
#define CHECKSUM_DIGITS 64
#define DEFINITION "program"
#define MOST_DEFINITION_BYTES (16 << 20)
#define NO_PROGRAM "%s holds tensors, but no program"
#define PARTS 3
#define NAME_BYTES 48
#define KEY_BYTES (sizeof CHECKSUM_KEY + NAME_BYTES)

struct ck_program_file {
    ck_file file;
    char *hidden; /* the name under which it is being written */
    ck_safetensors header;
    char (*names)[NAME_BYTES]; /* of a file that is being written */
    uint8_t *definition;
};

/* ---- Checksums: one for each tensor, in the metadata ---- */

static bool checksum(const void *bytes, size_t count, char digits[CHECKSUM_DIGITS + 1], cktile_error *error)
{
    uint8_t digest[CHECKSUM_DIGITS / 2];
    if (!EVP_Digest(bytes, count, digest, NULL, EVP_sha256(), NULL))
        return ck_refuse(error, "OpenSSL cannot compute SHA-256");
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(digits + 2 * i, 3, "%02x", digest[i]);
    return true;
}

static const char *checksum_key(char key[KEY_BYTES], const ck_stored *stored)
{
    snprintf(key, KEY_BYTES, CHECKSUM_KEY "%s", stored->name);
    return key;
}

static const char *metadata(const ck_program_file *self, const char *key)
{
    return json_string_value(json_object_get(self->header.metadata, key));
}

static bool read_checked(const ck_program_file *self, const ck_stored *stored, void *bytes,
                         cktile_error *error)
{
    char key[KEY_BYTES], digits[CHECKSUM_DIGITS + 1];
    const char *stated = metadata(self, checksum_key(key, stored));
    if (!stated)
        return ck_refuse(error, "%s is damaged: its tensor %s has no checksum", self->file.path,
                         stored->name);
    if (!ck_file_read(&self->file, stored->offset, bytes, stored->bytes, error) ||
        !checksum(bytes, stored->bytes, digits, error))
        return false;
    return strcmp(stated, digits) == 0 ||
           ck_refuse(error, "%s is damaged: its tensor %s does not match its checksum", self->file.path,
                     stored->name);
}

static bool note_checksum(ck_program_file *self, const ck_stored *stored, const void *bytes, size_t count,
                          cktile_error *error)
{
    char key[KEY_BYTES], digits[CHECKSUM_DIGITS + 1];
    return checksum(bytes, count, digits, error) &&
           (json_object_set_new(self->header.metadata, checksum_key(key, stored), json_string(digits)) == 0 ||
            ck_no_memory(error));
}

static bool write_checked(ck_program_file *self, const ck_stored *stored, const void *bytes,
                          cktile_error *error)
{
    return note_checksum(self, stored, bytes, stored->bytes, error) &&
           ck_file_write(&self->file, stored->offset, bytes, stored->bytes, error);
}

/* ---- The parts of a weight: its elements, its block scales and its tensor scales ---- */

/* One that its type does not have gets no element. */
static bool describe_part(const ck_saved_weight *weight, size_t index, int part, char *name,
                          ck_stored *stored, cktile_error *error)
{
    static const char *const endings[PARTS] = {"", ".scales", ".tensor_scales"};
    const cktile_dtype dtype = weight->dtype;
    snprintf(name, NAME_BYTES, "weight.%zu%s", index, endings[part]);
    *stored = (ck_stored){.name = name};
    if (!ck_element_of(dtype) && !ck_dtype_is_quantized(dtype))
        return ck_refuse(error, "weight %zu has the unknown type %d", index, (int)dtype);
    for (size_t i = 0; i < weight->rank; i++)
        if (!ck_dims_append(&stored->shape, weight->lengths[i], error))
            return false;
    const int64_t columns = ck_dims_columns(&stored->shape);
    if (!ck_dtype_is_quantized(dtype)) {
        stored->element = part == 0 ? ck_element_of(dtype) : NULL;
    } else if (part == 2) {
        stored->element = ck_dtype_has_tensor_scale(dtype) ? ck_element_of(CKTILE_F32) : NULL;
        stored->shape = (ck_dims){1, {weight->tensor_scale_count ? (int64_t)weight->tensor_scale_count : 1}};
    } else if (part == 0 || ck_dtype_scale_block(dtype) > 0) {
        stored->element = ck_element_named("U8");
        stored->shape =
            ck_dims_with_columns(&stored->shape, (part == 0 ? ck_row_bytes : ck_row_scales)(dtype, columns));
    }
    stored->bytes =
        stored->element ? (uint64_t)ck_dims_elements(&stored->shape) * stored->element->bits / 8 : 0;
    return true;
}

static void **memory_of(ck_saved_weight *weight, int part)
{
    return part == 0 ? &weight->data : part == 1 ? &weight->scales : &weight->tensor_scales;
}

bool ck_saved_weight_allocate(ck_saved_weight *weight, cktile_error *error)
{
    for (int part = 0; part < PARTS; part++) {
        char name[NAME_BYTES];
        ck_stored stored;
        if (!describe_part(weight, 0, part, name, &stored, error))
            return false;
        *memory_of(weight, part) = stored.element ? malloc(stored.bytes + 1) : NULL;
        if (stored.element && !*memory_of(weight, part))
            return ck_no_memory(error);
    }
    return true;
}

void ck_saved_weight_free(ck_saved_weight *weight)
{
    for (int part = 0; part < PARTS; part++) {
        free(*memory_of(weight, part));
        *memory_of(weight, part) = NULL;
    }
}

const char *ck_weight_name(char text[512], const char *program, size_t index)
{
    snprintf(text, 512, "%s/weight.%zu", program, index);
    return text;
}

size_t ck_weight_name_split(const char *text, size_t *index)
{
    const char *slash = strrchr(text, '/'), *dot = slash ? strchr(slash, '.') : NULL;
    *index = dot ? strtoul(dot + 1, NULL, 10) : 0;
    return dot && strcmp(slash, CK_WEIGHT_NAME("", *index)) == 0 ? (size_t)(slash - text) : 0;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const ck_stored *)a)->name, ((const ck_stored *)b)->name);
}

static const ck_stored *find(const ck_program_file *self, const char *name)
{
    const ck_safetensors *header = &self->header;
    return header->count ? bsearch(&(ck_stored){.name = name}, header->tensors, header->count,
                                   sizeof(ck_stored), by_name)
                         : NULL;
}

/* NULL for those that its type does not have. */
static bool find_parts(const ck_program_file *self, size_t index, const ck_saved_weight *weight,
                       const ck_stored *parts[PARTS], cktile_error *error)
{
    for (int part = 0; part < PARTS; part++) {
        char name[NAME_BYTES];
        ck_stored wanted;
        if (!describe_part(weight, index, part, name, &wanted, error))
            return ck_blame(error, self->file.path);
        const ck_stored *found = parts[part] = wanted.element ? find(self, name) : NULL;
        if (wanted.element &&
            (!found || found->element != wanted.element || !ck_dims_equal(&found->shape, &wanted.shape)))
            return ck_refuse(error, "%s: the program needs a tensor %s of %s %s, and the file has none",
                             self->file.path, name, wanted.element->name, ck_spell_dims(&wanted.shape).text);
    }
    return true;
}

/* ---- Reading ---- */

static bool read_header(ck_program_file *self, const char *path, cktile_error *error)
{
    if (!ck_file_open(path, &self->file, error))
        return false;
    uint8_t prefix[CK_SAFETENSORS_PREFIX + 1];
    const size_t count = self->file.size < sizeof prefix ? self->file.size : sizeof prefix;
    size_t size = 0;
    char *bytes = NULL;
    if (!ck_file_read(&self->file, 0, prefix, count, error))
        return false;
    if (ck_npy_has_magic(prefix, count))
        return ck_refuse(error, NO_PROGRAM, path);
    if (!ck_safetensors_measure(prefix, count, self->file.size, &size, error))
        return ck_blame(error, path);
    const bool read =
        ck_file_head(&self->file, size, &bytes, error) &&
        (ck_safetensors_parse(bytes, size, self->file.size, &self->header, error) || ck_blame(error, path));
    free(bytes);
    return read;
}

bool ck_is_program_file(const char *path)
{
    ck_program_file *self = calloc(1, sizeof *self);
    const bool is_one = self && read_header(self, path, &(cktile_error){0}) && metadata(self, VERSION_KEY);
    ck_program_file_close(self);
    return is_one;
}

bool ck_program_file_open(const char *path, ck_program_file **file, uint8_t **definition, size_t *size,
                          cktile_error *error)
{
    ck_program_file *self = *file = calloc(1, sizeof *self);
    if (!self)
        return ck_no_memory(error);
    if (!read_header(self, path, error))
        return false;
    const char *version = metadata(self, VERSION_KEY);
    if (!version)
        return ck_refuse(error, NO_PROGRAM, path);
    if (strcmp(version, VERSION) != 0)
        return ck_refuse(error,
                         "%s is a program of format version %.20s, and this cktile reads version " VERSION,
                         path, version);
    if (self->header.count > 0)
        qsort(self->header.tensors, self->header.count, sizeof(ck_stored), by_name);
    const ck_stored *stored = find(self, DEFINITION);
    if (!stored || stored->bytes > MOST_DEFINITION_BYTES)
        return ck_refuse(error, "%s is damaged: its definition is %s", path, stored ? "too long" : "missing");
    *size = stored->bytes;
    *definition = self->definition = malloc(*size + 1);
    if (!self->definition)
        return ck_no_memory(error);
    return read_checked(self, stored, self->definition, error);
}

bool ck_program_file_check(const ck_program_file *self, size_t index, const ck_saved_weight *weight,
                           cktile_error *error)
{
    const ck_stored *parts[PARTS];
    return find_parts(self, index, weight, parts, error);
}

bool ck_program_file_read(const ck_program_file *self, size_t index, ck_saved_weight *weight,
                          cktile_error *error)
{
    const ck_stored *parts[PARTS];
    if (!find_parts(self, index, weight, parts, error) || !ck_saved_weight_allocate(weight, error))
        return false;
    for (int part = 0; part < PARTS; part++)
        if (parts[part] && !read_checked(self, parts[part], *memory_of(weight, part), error))
            return false;
    return true;
}

/* ---- Writing ---- */

static bool list_tensors(ck_program_file *self, size_t size, const ck_saved_weight *weights, size_t count,
                         cktile_error *error)
{
    ck_safetensors *header = &self->header;
    self->names = calloc(count * PARTS + 2, sizeof *self->names);
    header->tensors = self->names ? calloc(count * PARTS + 2, sizeof *header->tensors) : NULL;
    if (!header->tensors || !self->names || !header->metadata)
        return ck_no_memory(error);
    header->tensors[header->count++] =
        (ck_stored){DEFINITION, ck_element_named("U8"), .shape = {1, {(int64_t)size}}};
    for (size_t i = 0; i < count * PARTS; i++) {
        ck_stored *next = &header->tensors[header->count];
        if (!describe_part(&weights[i / PARTS], i / PARTS, (int)(i % PARTS), self->names[header->count], next,
                           error))
            return false;
        header->count += next->element != NULL;
    }
    qsort(header->tensors, header->count, sizeof(ck_stored), by_name);
    return true;
}

/* Checksums have one length, so those of no bytes can hold the places until the header is written, last. */
static bool lay_out(ck_program_file *self, cktile_error *error)
{
    ck_safetensors *header = &self->header;
    for (size_t i = 0; i < header->count; i++)
        if (!note_checksum(self, &header->tensors[i], "", 0, error))
            return false;
    char *text = NULL;
    size_t size = 0;
    const bool done =
        ck_safetensors_format(header->tensors, header->count, header->metadata, &text, &size, error);
    free(text);
    return done;
}

/* The rename at the end must replace a file, and not a device or a link to the file. */
static bool begin_hidden(ck_program_file *self, const char *path, cktile_error *error)
{
    struct stat former;
    char real[PATH_MAX];
    if (stat(path, &former) == 0 && !S_ISREG(former.st_mode))
        return ck_refuse(error, "cannot write %s: it is not a regular file", path);
    if (realpath(path, real))
        path = real;
    uint64_t random = 0;
    if (getrandom(&random, sizeof random, 0) < 0)
        return ck_fail_as(error, errno, "cannot name a temporary file: %s", strerror(errno));
    const char *leaf = ck_path_leaf(path);
    char *hidden = ck_text("%.*s.%.100s.%016" PRIx64, (int)(leaf - path), path, leaf, random),
         *copy = strdup(path);
    const int fd = hidden && copy ? open(hidden, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666) : -1;
    if (fd >= 0) {
        self->file = (ck_file){copy, fd, 0};
        self->hidden = hidden;
        return true;
    }
    ck_fault_set_cause(error, errno, "cannot write %s: %s", path, strerror(errno));
    free(hidden);
    free(copy);
    return false;
}

bool ck_program_file_create(const char *path, const uint8_t *definition, size_t size,
                            const ck_saved_weight *weights, size_t count, ck_program_file **file,
                            cktile_error *error)
{
    ck_program_file *self = *file = calloc(1, sizeof *self);
    if (!self)
        return ck_no_memory(error);
    self->header.metadata = json_pack("{ss}", VERSION_KEY, VERSION);
    return list_tensors(self, size, weights, count, error) && begin_hidden(self, path, error) &&
           lay_out(self, error) && write_checked(self, find(self, DEFINITION), definition, error);
}

bool ck_program_file_write(ck_program_file *self, size_t index, const ck_saved_weight *weight,
                           cktile_error *error)
{
    const ck_stored *parts[PARTS];
    if (!find_parts(self, index, weight, parts, error))
        return false;
    for (int part = 0; part < PARTS; part++)
        if (parts[part] &&
            !write_checked(self, parts[part], *memory_of((ck_saved_weight *)weight, part), error))
            return false;
    return true;
}

bool ck_program_file_commit(ck_program_file *self, cktile_error *error)
{
    ck_safetensors *header = &self->header;
    char *text = NULL;
    size_t size = 0;
    const bool whole =
        ck_safetensors_format(header->tensors, header->count, header->metadata, &text, &size, error) &&
        ck_file_write(&self->file, 0, text, size, error);
    free(text);
    if (!whole)
        return false;
    if (fsync(self->file.fd) != 0 || rename(self->hidden, self->file.path) != 0)
        return ck_fail_as(error, errno, "cannot write %s: %s", self->file.path, strerror(errno));
    free(self->hidden);
    self->hidden = NULL;
    return true;
}

void ck_program_file_close(ck_program_file *self)
{
    if (!self)
        return;
    if (self->hidden)
        unlink(self->hidden);
    ck_file_close(&self->file);
    if (self->names) {
        free(self->header.tensors);
        json_decref(self->header.metadata);
    } else {
        ck_safetensors_free(&self->header);
    }
    free(self->names);
    free(self->hidden);
    free(self->definition);
    free(self);
}
