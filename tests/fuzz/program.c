/* A saved program: described, and its weights read. Then again with its checksum mended, as anyone could. */
#include <limits.h>
#include <openssl/sha.h>
#include <string.h>

#include "common/files/program.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/scratch.h"

#define CHECKSUM_KEY "sha256.program\":\""
#define CHECKSUM_DIGITS 64

static void read_weights(const ck_program_file *file, const cktile_program_info *info)
{
    for (size_t i = 0; i < info->weight_count; i++) {
        const cktile_variable_info *v = info->weights[i];
        ck_saved_weight weight = {v->dtype, v->rank, v->lengths, .tensor_scale_count = v->tensor_scale_count};
        cktile_error error;
        REQUIRE(ck_program_file_read(file, i, &weight, &error) || strstr(error.message, "checksum"));
        ck_saved_weight_free(&weight);
    }
}

/* Gives the checksum that its definition should have. */
static void read_program(const char *path, const uint8_t *data, size_t size, char digits[CHECKSUM_DIGITS + 1])
{
    FILE *stream = fopen(path, "wb");
    REQUIRE(stream && fwrite(data, 1, size, stream) == size && fclose(stream) == 0);
    ck_program_file *file = NULL;
    cktile_program_info *info = NULL;
    cktile_error error = {""};
    uint8_t *definition = NULL;
    size_t length = 0;
    const bool opened = ck_program_file_open(path, &file, &definition, &length, &error);
    if (cktile_program_describe_file(path, &info, &error) == CKTILE_OK) {
        REQUIRE(opened && ck_is_program_file(path));
        read_weights(file, info);
    }
    REQUIRE(info || error.message[0]);
    uint8_t digest[SHA256_DIGEST_LENGTH];
    SHA256(definition, length, digest);
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(digits + 2 * i, 3, "%02x", digest[i]);
    cktile_release(info);
    ck_program_file_close(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char folder[SCRATCH_PATH_BYTES];
    char path[PATH_MAX], digits[CHECKSUM_DIGITS + 1];
    if (!folder[0])
        scratch_make(folder);
    snprintf(path, sizeof path, "%s/input.safetensors", folder);
    read_program(path, data, size, digits);

    const uint8_t *key = size > 0 ? memmem(data, size, CHECKSUM_KEY, strlen(CHECKSUM_KEY)) : NULL;
    const size_t at = key ? (size_t)(key - data) + strlen(CHECKSUM_KEY) : size;
    if (at + CHECKSUM_DIGITS > size)
        return 0;
    uint8_t *mended = malloc(size);
    REQUIRE(mended);
    memcpy(mended, data, size);
    memcpy(mended + at, digits, CHECKSUM_DIGITS);
    read_program(path, mended, size, digits);
    free(mended);
    return 0;
}
