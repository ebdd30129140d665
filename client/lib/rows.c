/* Maps, reductions, norms and softmax. */
#include "client/lib/call.h"
#include "client/lib/expression.h"

/* A Map with room for all that it can point to. */
typedef struct map_message {
    Ckwire__Map map;
    ck_expression expression;
    Ckwire__Operand *inputs[CK_MAP_INPUTS];
    Ckwire__Step steps[CK_MAP_STEPS], *listed[CK_MAP_STEPS];
    uint32_t arguments[CK_MAP_STEPS][CK_MAP_ARGUMENTS];
} map_message;

static void encode_expression(map_message *message)
{
    ck_expression *expression = &message->expression;
    for (int i = 0; i < expression->step_count; i++) {
        const ck_map_step *given = &expression->steps[i];
        Ckwire__Step *step = message->listed[i] = &message->steps[i];
        *step = (Ckwire__Step)CKWIRE__STEP__INIT;
        step->function = (Ckwire__Function)given->function;
        step->dtype = (Ckwire__Dtype)given->dtype;
        step->n_arguments = ck_traits_of(given->function).arguments;
        step->arguments = message->arguments[i];
        for (int at = 0; at < CK_MAP_ARGUMENTS; at++)
            step->arguments[at] = given->arguments[at];
    }
    message->map.n_steps = expression->step_count;
    message->map.steps = message->listed;
    message->map.n_constants = expression->constant_count;
    message->map.constants = expression->constants;
    message->map.result = expression->result;
}

static ck_status build_map(ck_call *call, map_message *message, const char *expression,
                           const cktile_operand *const *inputs, size_t count, const cktile_operand *output,
                           const cktile_map_options *given)
{
    cktile_map_options options;
    CK_TRY(ck_read_struct(&options, sizeof options, given, "cktile_map_options", &call->error));
    if (!expression || (count > 0 && !inputs))
        return ck_invalid(&call->error, "the map's %s NULL", expression ? "inputs are" : "expression is");
    if (count > CK_MAP_INPUTS)
        return ck_invalid(&call->error, "a map takes %d inputs at most, not %zu", CK_MAP_INPUTS, count);
    CK_TRY(ck_expression_parse(expression, (int)count, &message->expression, &call->error));
    encode_expression(message);
    CK_TRY(ck_call_open_feature(call, "map", options.call, count + 1));
    static const char *const names[CK_MAP_INPUTS] = {"input a", "input b", "input c", "input d",
                                                     "input e", "input f", "input g", "input h"};
    message->map.n_inputs = count;
    message->map.inputs = message->inputs;
    for (size_t i = 0; i < count; i++)
        CK_TRY(ck_call_operand(call, names[i], inputs[i], false, &message->inputs[i]));
    return ck_call_operand(call, "output", output, true, &message->map.output);
}

cktile_status cktile_map(cktile_client *client, const char *expression, const cktile_operand *const *inputs,
                         size_t count, const cktile_operand *output, const cktile_map_options *options,
                         cktile_request **request)
{
    map_message message;
    message.map = (Ckwire__Map)CKWIRE__MAP__INIT;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, MAP, map, &message.map);
    return ck_call_finish(&call, build_map(&call, &message, expression, inputs, count, output, options),
                          request);
}

static ck_status build_reduce(ck_call *call, const cktile_operand *source, const cktile_operand *target,
                              const cktile_reduce_options *given)
{
    cktile_reduce_options options;
    CK_TRY(ck_read_struct(&options, sizeof options, given, "cktile_reduce_options", &call->error));
    Ckwire__Reduce *reduce = call->message.reduce;
    reduce->reduction = (Ckwire__Reduction)options.reduction;
    reduce->axis_count = options.axis_count;
    CK_TRY(ck_call_open_feature(call, "reduce", options.call, 2));
    CK_TRY(ck_call_operand(call, "source", source, false, &reduce->source));
    return ck_call_operand(call, "target", target, true, &reduce->target);
}

cktile_status cktile_reduce(cktile_client *client, const cktile_operand *source, const cktile_operand *target,
                            const cktile_reduce_options *options, cktile_request **request)
{
    Ckwire__Reduce reduce = CKWIRE__REDUCE__INIT;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, REDUCE, reduce, &reduce);
    return ck_call_finish(&call, build_reduce(&call, source, target, options), request);
}

static ck_status build_norm(ck_call *call, const cktile_operand *source, const cktile_operand *target,
                            const cktile_norm_options *given)
{
    cktile_norm_options options;
    CK_TRY(ck_read_struct(&options, sizeof options, given, "cktile_norm_options", &call->error));
    Ckwire__Norm *norm = call->message.norm;
    norm->kind = (Ckwire__NormKind)options.kind;
    norm->epsilon = options.epsilon;
    CK_TRY(ck_call_open_feature(call, "norm", options.call, 4));
    CK_TRY(ck_call_operand(call, "source", source, false, &norm->source));
    CK_TRY(ck_call_optional(call, "weight", options.weight, false, &norm->weight));
    CK_TRY(ck_call_optional(call, "bias", options.bias, false, &norm->bias));
    return ck_call_operand(call, "target", target, true, &norm->target);
}

cktile_status cktile_norm(cktile_client *client, const cktile_operand *source, const cktile_operand *target,
                          const cktile_norm_options *options, cktile_request **request)
{
    Ckwire__Norm norm = CKWIRE__NORM__INIT;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, NORM, norm, &norm);
    return ck_call_finish(&call, build_norm(&call, source, target, options), request);
}

static ck_status build_softmax(ck_call *call, const cktile_operand *source, const cktile_operand *target,
                               const cktile_softmax_options *given)
{
    cktile_softmax_options options;
    CK_TRY(ck_read_struct(&options, sizeof options, given, "cktile_softmax_options", &call->error));
    Ckwire__Softmax *softmax = call->message.softmax;
    softmax->scale = options.scale;
    softmax->log = options.log != 0;
    CK_TRY(ck_call_open_feature(call, "softmax", options.call, 2));
    CK_TRY(ck_call_operand(call, "source", source, false, &softmax->source));
    return ck_call_operand(call, "target", target, true, &softmax->target);
}

cktile_status cktile_softmax(cktile_client *client, const cktile_operand *source,
                             const cktile_operand *target, const cktile_softmax_options *options,
                             cktile_request **request)
{
    Ckwire__Softmax softmax = CKWIRE__SOFTMAX__INIT;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, SOFTMAX, softmax, &softmax);
    return ck_call_finish(&call, build_softmax(&call, source, target, options), request);
}
