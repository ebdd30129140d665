#include <string.h>

#include "tests/e2e/service/wire.h"

void *wire_keep(const void *object, size_t bytes)
{
    return memcpy(session_allocate(bytes), object, bytes);
}

Ckwire__Operand *streamed(uint32_t slot, cktile_dtype type, shape of)
{
    return MESSAGE(Operand, operand, .tensor_case = CKWIRE__OPERAND__TENSOR_HOST,
                   .host = MESSAGE(HostTensor, host_tensor, .slot = slot, .dtype = (Ckwire__Dtype)type,
                                   .n_shape = of.rank, .shape = wire_keep(of.lengths, sizeof of.lengths)));
}

Ckwire__Operand *placed(cktile_dtype type, shape of, uint64_t region, uint64_t offset)
{
    Ckwire__Operand *operand = streamed(0, type, of);
    operand->host->data = MESSAGE(Place, place, .region = region, .offset = offset);
    return operand;
}

Ckwire__Operand *by_id(uint64_t tensor)
{
    return MESSAGE(Operand, operand, .tensor_case = CKWIRE__OPERAND__TENSOR_ID, .id = tensor);
}

Ckwire__Operand *by_name(const char *name)
{
    return MESSAGE(Operand, operand, .tensor_case = CKWIRE__OPERAND__TENSOR_NAME, .name = (char *)name);
}

Ckwire__Operand *strided(Ckwire__Operand *operand, shape of, const int64_t *strides, int64_t offset)
{
    operand->layout = MESSAGE(Layout, layout, .n_lengths = of.rank,
                              .lengths = wire_keep(of.lengths, sizeof of.lengths), .n_strides = of.rank,
                              .strides = wire_keep(strides, sizeof *strides * of.rank), .offset = offset);
    return operand;
}

request_message *create_request(uint64_t id, uint64_t tensor, cktile_dtype type, shape of)
{
    return REQUEST(id, CREATE, Create, create, .tensor = tensor, .dtype = (Ckwire__Dtype)type,
                   .n_shape = of.rank, .shape = wire_keep(of.lengths, sizeof of.lengths));
}

request_message *copy_request(uint64_t id, Ckwire__Operand *source, Ckwire__Operand *target)
{
    return REQUEST(id, COPY, Copy, copy, .source = source, .target = target);
}

request_message *convert_request(uint64_t id, Ckwire__Operand *source, Ckwire__Operand *target)
{
    return REQUEST(id, CONVERT, Convert, convert, .source = source, .target = target);
}

request_message *gemm_request(uint64_t id, Ckwire__Operand *a, Ckwire__Operand *b, Ckwire__Operand *d)
{
    Ckwire__Product *product = MESSAGE(Product, product, .a = a, .b = b, .d = d);
    return REQUEST(id, GEMM, Gemm, gemm, .n_products = 1, .products = wire_keep(&product, sizeof product));
}

request_message *share_request(uint64_t id, uint64_t region, uint64_t bytes)
{
    return REQUEST(id, SHARE, Share, share, .region = region, .bytes = bytes);
}

request_message *cancel_request(uint64_t id)
{
    return REQUEST(id, CANCEL, Cancel, cancel, );
}

request_message *info_request(uint64_t id)
{
    return REQUEST(id, GET_INFO, GetInfo, get_info, );
}
