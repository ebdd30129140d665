/* A convolution as a product: the im2col view of X, [N Ho Wo, Y X C], times W as [Y X C, K]. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/builder.h"
#include "client/lib/gemm.h"

enum {
    RANK = 4
};

typedef struct convolution {
    ck_builder x, w, y, c;
    int64_t shape[RANK]; /* of the output */
} convolution;

static ck_status start(ck_builder *view, const char *name, const char *axes, const cktile_operand *given,
                       ck_error *error)
{
    ck_status status = ck_builder_init(view, given, error);
    if (status == CK_OK && axes && view->desc.rank != RANK) {
        char shape[160];
        ck_shape_print(shape, sizeof shape, view->desc.rank, view->desc.lengths);
        status = ck_invalid(error, "the shape is %s, but must be %s", shape, axes);
    }
    if (status != CK_OK)
        ck_error_prefix(error, "%s", name);
    return status;
}

static ck_status refuse_shapes(const char *before_a, const int64_t *a, const char *before_b, const int64_t *b,
                               ck_error *error)
{
    char first[96], second[96];
    ck_shape_print(first, sizeof first, RANK, a);
    ck_shape_print(second, sizeof second, RANK, b);
    return ck_invalid(error, "%s %s%s %s", before_a, first, before_b, second);
}

static ck_status merge(ck_builder *view, int32_t first, int32_t second, int32_t third, ck_error *error)
{
    return ck_builder_push(view, &(ck_link){CKTILE_MERGE, 3, .lower = {first, second, third}}, error);
}

static ck_status slide_filter(convolution *conv, int axis, const cktile_conv2d_options *options,
                              ck_error *error)
{
    const int dim = 1 + axis;
    const int64_t before = options->pad_before[axis], after = options->pad_after[axis];
    if (before || after)
        CK_TRY(ck_builder_step(&conv->x, &CKTILE_STEP(CKTILE_VIEW_PAD, dim, before, after), error));
    return ck_builder_step(&conv->x,
                           &CKTILE_STEP(CKTILE_VIEW_WINDOW, dim, conv->w.desc.lengths[dim],
                                        options->stride[axis] ? options->stride[axis] : 1,
                                        options->dilation[axis] ? options->dilation[axis] : 1),
                           error);
}

static ck_status make_im2col(convolution *conv, const cktile_conv2d_options *options, ck_error *error)
{
    const int64_t *x = conv->x.desc.lengths, *w = conv->w.desc.lengths;
    if (x[3] != w[3])
        return refuse_shapes("the channels differ: X is", x, " and W is", w, error);
    for (int axis = 1; axis >= 0; axis--)
        if (slide_filter(conv, axis, options, error) != CK_OK) {
            ck_error_prefix(error, "X along %s", axis ? "W" : "H");
            return error->status;
        }
    /* X is now [N, Ho, Y, Wo, X, C]. */
    memcpy(conv->shape, (const int64_t[]){x[0], x[1], x[3], w[0]}, sizeof conv->shape);
    CK_TRY(merge(&conv->x, 2, 4, 5, error));
    return merge(&conv->x, 0, 1, 3, error);
}

static ck_status make_views(convolution *conv, const cktile_product *given,
                            const cktile_conv2d_options *options, ck_error *error)
{
    CK_TRY(start(&conv->x, "X", "[N, H, W, C]", given->a, error));
    CK_TRY(start(&conv->w, "W", "[K, Y, X, C]", given->b, error));
    CK_TRY(start(&conv->y, "Y", "[N, Ho, Wo, K]", given->d, error));
    CK_TRY(make_im2col(conv, options, error));
    if (memcmp(conv->y.desc.lengths, conv->shape, sizeof conv->shape) != 0)
        return refuse_shapes("Y is", conv->y.desc.lengths, ", but the convolution is", conv->shape, error);
    CK_TRY(merge(&conv->w, 1, 2, 3, error));
    CK_TRY(ck_builder_step(&conv->w, &CKTILE_STEP(CKTILE_VIEW_PERMUTE, 1, 0), error));
    CK_TRY(merge(&conv->y, 0, 1, 2, error));
    if (!given->c)
        return CK_OK;
    CK_TRY(start(&conv->c, "C", NULL, given->c, error));
    CK_TRY(ck_builder_step(&conv->c, &(cktile_view_step){CKTILE_VIEW_BROADCAST, RANK, conv->shape}, error));
    return merge(&conv->c, 0, 1, 2, error);
}

static ck_status build(ck_call *call, convolution *conv, cktile_product given,
                       const cktile_conv2d_options *given_options)
{
    cktile_conv2d_options options;
    cktile_gemm_options gemm;
    CK_TRY(ck_read_struct(&options, sizeof options, given_options, "cktile_conv2d_options", &call->error));
    CK_TRY(ck_read_struct(&gemm, sizeof gemm, options.gemm, "cktile_gemm_options", &call->error));
    given.c = gemm.beta == 0 ? NULL : gemm.c;
    CK_TRY(make_views(conv, &given, &options, &call->error));

    const cktile_product product = {sizeof product, &conv->x.operand, &conv->w.operand, &conv->y.operand,
                                    .c = given.c ? &conv->c.operand : NULL};
    CK_TRY(ck_gemm_build(call, &product, 1, options.gemm));
    for (size_t i = 0; i < call->request->slot_count; i++) {
        ck_slot *slot = &call->request->slots[i];
        if (slot->output) {
            slot->output = given.d;
            memcpy(slot->image, conv->shape + 1, sizeof slot->image);
        }
    }
    return CK_OK;
}

cktile_status cktile_conv2d(cktile_client *client, const cktile_operand *x, const cktile_operand *w,
                            const cktile_operand *y, const cktile_conv2d_options *options,
                            cktile_request **request)
{
    ck_call call;
    ck_call_init(&call, client);
    convolution *conv = malloc(sizeof *conv);
    const cktile_product given = {.a = x, .b = w, .d = y};
    const ck_status built = conv ? build(&call, conv, given, options) : ck_no_memory(&call.error);
    const cktile_status status = ck_call_finish(&call, built, request);
    free(conv);
    return status;
}
