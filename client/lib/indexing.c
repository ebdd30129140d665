/* Gathers and scatters. */
#include "client/lib/call.h"

static ck_status build_gather(ck_call *call, const cktile_operand *source, const cktile_operand *indices,
                              const cktile_operand *output, const cktile_gather_options *given)
{
    cktile_gather_options options;
    CK_TRY(ck_read_struct(&options, sizeof options, given, "cktile_gather_options", &call->error));
    Ckwire__Gather *gather = call->message.gather;
    gather->axis = options.axis;
    CK_TRY(ck_call_open_feature(call, "gather", options.call, 3));
    CK_TRY(ck_call_operand(call, "source", source, false, &gather->source));
    CK_TRY(ck_call_operand(call, "indices", indices, false, &gather->indices));
    return ck_call_operand(call, "output", output, true, &gather->output);
}

cktile_status cktile_gather(cktile_client *client, const cktile_operand *source,
                            const cktile_operand *indices, const cktile_operand *output,
                            const cktile_gather_options *options, cktile_request **request)
{
    Ckwire__Gather gather = CKWIRE__GATHER__INIT;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, GATHER, gather, &gather);
    return ck_call_finish(&call, build_gather(&call, source, indices, output, options), request);
}

static ck_status build_scatter(ck_call *call, const cktile_operand *source, const cktile_operand *indices,
                               const cktile_operand *target, const cktile_scatter_options *given)
{
    cktile_scatter_options options;
    CK_TRY(ck_read_struct(&options, sizeof options, given, "cktile_scatter_options", &call->error));
    Ckwire__Scatter *scatter = call->message.scatter;
    scatter->axis = options.axis;
    CK_TRY(ck_call_open_feature(call, "scatter", options.call, 4));
    CK_TRY(ck_call_operand(call, "source", source, false, &scatter->source));
    CK_TRY(ck_call_operand(call, "indices", indices, false, &scatter->indices));
    CK_TRY(ck_call_operand(call, "target", target, true, &scatter->target));
    if (scatter->target->tensor_case != CKWIRE__OPERAND__TENSOR_HOST)
        return CK_OK;
    /* The daemon has all of these before it sends any of the target back. */
    CK_TRY(ck_call_operand(call, "target", target, false, &scatter->initial));
    ck_slot *slots = call->request->slots;
    slots[scatter->initial->host->slot].updated = &slots[scatter->target->host->slot];
    return CK_OK;
}

cktile_status cktile_scatter(cktile_client *client, const cktile_operand *source,
                             const cktile_operand *indices, const cktile_operand *target,
                             const cktile_scatter_options *options, cktile_request **request)
{
    Ckwire__Scatter scatter = CKWIRE__SCATTER__INIT;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, SCATTER, scatter, &scatter);
    return ck_call_finish(&call, build_scatter(&call, source, indices, target, options), request);
}
