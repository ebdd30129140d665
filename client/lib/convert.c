/* Copies and conversions. */
#include "client/lib/call.h"

static ck_status build_copy(ck_call *call, const cktile_operand *source, const cktile_operand *target,
                            const cktile_copy_options *given)
{
    cktile_copy_options options;
    CK_TRY(ck_read_struct(&options, sizeof options, given, "cktile_copy_options", &call->error));
    Ckwire__Copy *copy = call->message.copy;
    CK_TRY(ck_call_open(call, options.call, 2));
    CK_TRY(ck_call_operand(call, "source", source, false, &copy->source));
    return ck_call_operand(call, "target", target, true, &copy->target);
}

cktile_status cktile_copy(cktile_client *client, const cktile_operand *source, const cktile_operand *target,
                          const cktile_copy_options *options, cktile_request **request)
{
    Ckwire__Copy copy = CKWIRE__COPY__INIT;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, COPY, copy, &copy);
    return ck_call_finish(&call, build_copy(&call, source, target, options), request);
}

static ck_status build_convert(ck_call *call, const cktile_operand *source, const cktile_operand *target,
                               const cktile_convert_options *given)
{
    cktile_convert_options options;
    CK_TRY(ck_read_struct(&options, sizeof options, given, "cktile_convert_options", &call->error));
    Ckwire__Convert *convert = call->message.convert;
    convert->rule = (Ckwire__Rule)options.rule;
    convert->scale = options.scale;
    convert->measure = options.measure != 0;
    convert->stochastic = options.stochastic != 0;
    convert->seed = options.seed;
    convert->first_index = options.first_index;
    CK_TRY(ck_call_open(call, options.call, 3));
    CK_TRY(ck_call_operand(call, "source", source, false, &convert->source));
    if (options.importance) {
        CK_TRY(ck_client_check_feature(call->client, "importance", &call->error));
        CK_TRY(ck_call_operand(call, "importance", options.importance, false, &convert->importance));
    }
    return ck_call_optional(call, "target", target, true, &convert->target);
}

cktile_status cktile_convert(cktile_client *client, const cktile_operand *source,
                             const cktile_operand *target, const cktile_convert_options *options,
                             cktile_request **request)
{
    Ckwire__Convert convert = CKWIRE__CONVERT__INIT;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, CONVERT, convert, &convert);
    return ck_call_finish(&call, build_convert(&call, source, target, options), request);
}
