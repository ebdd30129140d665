#include "client/lib/call.h"

static ck_status build(ck_call *call, const cktile_operand *q, const cktile_operand *k,
                       const cktile_operand *v, const cktile_operand *output,
                       const cktile_attention_options *given)
{
    cktile_attention_options options;
    CK_TRY(ck_read_struct(&options, sizeof options, given, "cktile_attention_options", &call->error));
    Ckwire__Attention *wire = call->message.attention;
    wire->scale = options.scale;
    wire->soft_cap = options.soft_cap;
    wire->window = options.window;
    wire->causal = options.causal != 0;
    CK_TRY(ck_call_open_feature(call, "attention", options.call, 8));
    CK_TRY(ck_call_operand(call, "Q", q, false, &wire->q));
    CK_TRY(ck_call_operand(call, "K", k, false, &wire->k));
    CK_TRY(ck_call_operand(call, "V", v, false, &wire->v));
    CK_TRY(ck_call_operand(call, "output", output, true, &wire->output));
    CK_TRY(ck_call_optional(call, "bias", options.bias, false, &wire->bias));
    CK_TRY(ck_call_optional(call, "sinks", options.sinks, false, &wire->sinks));
    CK_TRY(ck_call_optional(call, "begin", options.begin, false, &wire->begin));
    return ck_call_optional(call, "end", options.end, false, &wire->end);
}

cktile_status cktile_attention(cktile_client *client, const cktile_operand *q, const cktile_operand *k,
                               const cktile_operand *v, const cktile_operand *output,
                               const cktile_attention_options *options, cktile_request **request)
{
    Ckwire__Attention attention = CKWIRE__ATTENTION__INIT;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, ATTENTION, attention, &attention);
    return ck_call_finish(&call, build(&call, q, k, v, output, options), request);
}
