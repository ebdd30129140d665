#include "client/cli/tensor.h"

#include <stdlib.h>

/* Puts a tensor in the context, which from then on frees what it holds. */
static cli_status add(cli_context *cli, cli_tensor filled, cli_tensor **added)
{
    cli_tensor *tensor = *added = malloc(sizeof *tensor);
    if (!tensor) {
        ck_array_free(filled.array);
        cktile_release(filled.view);
        return cli_fail("out of memory");
    }
    *tensor = filled;
    tensor->root = filled.root ? filled.root : tensor;
    tensor->older = cli->tensors;
    cli->tensors = tensor;
    cktile_error error;
    if (cktile_describe(&tensor->operand, &tensor->is, &error) != CKTILE_OK)
        return cli_fail("%s", error.message);
    return CLI_OK;
}

cli_status cli_adopt(cli_context *cli, ck_array *array, cktile_tensor *handle, cli_tensor **tensor)
{
    const cktile_operand operand = array ? array->operand : CKTILE_RESIDENT(handle);
    return add(cli, (cli_tensor){.operand = operand, .array = array, .handle = handle}, tensor);
}

cli_status cli_create(cli_context *cli, cli_place place, cktile_dtype dtype, size_t rank,
                      const int64_t *lengths, size_t tensor_scale_count, cli_tensor **tensor)
{
    if (place != CLI_PRIVATE)
        CLI_TRY(cli_connect(cli));
    if (place == CLI_RESIDENT) {
        const cktile_tensor_options options = {.size = sizeof options,
                                               .tensor_scale_count = tensor_scale_count};
        cktile_tensor *handle;
        CLI_TRY(
            cli_call(cli, cktile_tensor_create(cli->client, dtype, rank, lengths, &options, &handle, NULL)));
        return cli_adopt(cli, NULL, handle, tensor);
    }
    ck_array *array;
    cktile_error error;
    if (!ck_array_create(place == CLI_SHARED ? cli->client : NULL, dtype, rank, lengths, tensor_scale_count,
                         &array, &error))
        return cli_fail("%s", error.message);
    return cli_adopt(cli, array, NULL, tensor);
}

cli_status cli_view(cli_context *cli, cli_tensor **tensor, cktile_view_step step)
{
    const cli_tensor *root = (*tensor)->root;
    cktile_operand *view;
    cktile_error error;
    if (cktile_view(&(*tensor)->operand, &step, 1, &view, &error) != CKTILE_OK)
        return cli_fail("%s: %s", root->name ? root->name : "a view", error.message);
    return add(cli, (cli_tensor){.operand = *view, .root = root, .view = view}, tensor);
}

int64_t cli_count(const cli_tensor *tensor)
{
    int64_t count = 1;
    for (size_t i = 0; i < tensor->is->rank; i++)
        if (__builtin_mul_overflow(count, tensor->is->lengths[i], &count))
            return 0; /* a view that the library accepts has a count that fits, unless a length is 0 */
    return count;
}

size_t cli_tensor_scale_count(const cli_tensor *tensor)
{
    const size_t all = tensor->root->is->tensor_scale_count;
    const int64_t share = all > 1 ? cli_count(tensor->root) / (int64_t)all : 0;
    return share && cli_count(tensor) > share ? (size_t)(cli_count(tensor) / share) : all > 0;
}

cli_status cli_copy(cli_context *cli, cli_place place, const cli_tensor *source, cli_tensor **copy)
{
    const cktile_description *is = source->is;
    CLI_TRY(cli_create(cli, place, is->dtype, is->rank, is->lengths, cli_tensor_scale_count(source), copy));
    CLI_TRY(cli_connect(cli));
    return cli_call(cli, cktile_copy(cli->client, &source->operand, &(*copy)->operand, NULL, NULL));
}

cli_status cli_localize(cli_context *cli, cli_tensor **tensor)
{
    const cli_tensor *resident = *tensor;
    if (!resident || !resident->operand.tensor)
        return CLI_OK;
    CLI_TRY(cli_copy(cli, CLI_SHARED, resident->root, tensor));
    if (!resident->view)
        return CLI_OK;
    cktile_operand operand = (*tensor)->operand;
    operand.bytes = (*tensor)->is->bytes;
    operand.rank = resident->operand.rank;
    operand.lengths = resident->operand.lengths;
    operand.strides = resident->operand.strides;
    operand.offset = resident->operand.offset;
    operand.transforms = resident->operand.transforms;
    operand.transform_count = resident->operand.transform_count;
    return add(cli, (cli_tensor){.operand = operand, .root = *tensor}, tensor);
}

cli_status cli_unpack(cli_context *cli, const cli_tensor *source, const double **values)
{
    cli_tensor *unpacked;
    CLI_TRY(cli_create(cli, CLI_PRIVATE, CKTILE_F64, source->is->rank, source->is->lengths, 0, &unpacked));
    *values = unpacked->operand.data;
    cktile_error error;
    if (cktile_unpack(&source->operand, unpacked->operand.data, &error) != CKTILE_OK)
        return cli_fail("%s", error.message);
    return CLI_OK;
}

void cli_free_tensors(cli_context *cli, const cli_tensor *kept)
{
    while (cli->tensors != kept) {
        cli_tensor *tensor = cli->tensors;
        cli->tensors = tensor->older;
        cktile_release(tensor->is);
        cktile_release(tensor->view);
        cktile_tensor_free(tensor->handle);
        ck_array_free(tensor->array);
        free(tensor->name);
        free(tensor);
    }
}
