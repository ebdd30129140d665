/* top_k and search. */
#include "client/lib/call.h"

static ck_status build_top_k(ck_call *call, const cktile_operand *source, const cktile_operand *values,
                             const cktile_operand *indices, const cktile_top_k_options *given)
{
    cktile_top_k_options options;
    CK_TRY(ck_read_struct(&options, sizeof options, given, "cktile_top_k_options", &call->error));
    Ckwire__TopK *top_k = call->message.top_k;
    CK_TRY(ck_call_open_feature(call, "top_k", options.call, 3));
    CK_TRY(ck_call_operand(call, "source", source, false, &top_k->source));
    CK_TRY(ck_call_optional(call, "values", values, true, &top_k->values));
    return ck_call_optional(call, "indices", indices, true, &top_k->indices);
}

cktile_status cktile_top_k(cktile_client *client, const cktile_operand *source, const cktile_operand *values,
                           const cktile_operand *indices, const cktile_top_k_options *options,
                           cktile_request **request)
{
    Ckwire__TopK top_k = CKWIRE__TOP_K__INIT;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, TOP_K, top_k, &top_k);
    return ck_call_finish(&call, build_top_k(&call, source, values, indices, options), request);
}

static ck_status build_search(ck_call *call, const cktile_operand *queries, const cktile_operand *base,
                              const cktile_operand *scores, const cktile_operand *indices,
                              const cktile_search_options *given)
{
    cktile_search_options options;
    CK_TRY(ck_read_struct(&options, sizeof options, given, "cktile_search_options", &call->error));
    Ckwire__Search *search = call->message.search;
    CK_TRY(ck_call_open_feature(call, "search", options.call, 6));
    CK_TRY(ck_call_operand(call, "queries", queries, false, &search->queries));
    CK_TRY(ck_call_operand(call, "base", base, false, &search->vectors));
    CK_TRY(ck_call_optional(call, "scale", options.scale, false, &search->scale));
    CK_TRY(ck_call_optional(call, "bias", options.bias, false, &search->bias));
    CK_TRY(ck_call_optional(call, "scores", scores, true, &search->scores));
    return ck_call_optional(call, "indices", indices, true, &search->indices);
}

cktile_status cktile_search(cktile_client *client, const cktile_operand *queries, const cktile_operand *base,
                            const cktile_operand *scores, const cktile_operand *indices,
                            const cktile_search_options *options, cktile_request **request)
{
    Ckwire__Search search = CKWIRE__SEARCH__INIT;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, SEARCH, search, &search);
    return ck_call_finish(&call, build_search(&call, queries, base, scores, indices, options), request);
}
