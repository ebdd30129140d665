#include "client/cli/checkpoint/scheme.h"

#include "client/cli/checkpoint/roles.h"

#include <string.h>

#define WEIGHT ".weight"
#define HEAD "lm_head"

static bool is_module_matrix(const ck_weight *weight)
{
    return weight->shape.rank == 2 && ck_ends_with(weight->name, WEIGHT);
}

static bool is_left_out(const ck_weight *weight)
{
    return is_module_matrix(weight) && !ck_dtype_is_quantized(weight->dtype);
}

/* The class name "Linear" does not reach embeddings and routers. */
static bool needs_naming(const ck_weight *weight)
{
    return is_module_matrix(weight) && ck_dtype_is_quantized(weight->dtype) &&
           ck_sensitive_role(weight->name);
}

/* Takes over `list`, and gives it back with the modules whose weights pass the test; NULL: no memory. */
static json_t *add_modules(json_t *list, const ck_plan *plan, bool (*test)(const ck_weight *))
{
    for (const ck_job *job = plan->jobs; list && job < plan->jobs + plan->count; job++) {
        const char *name = job->target.name;
        if (test(&job->target) &&
            json_array_append_new(list, json_stringn(name, strlen(name) - strlen(WEIGHT)))) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

/* A head that is tied to the embeddings is in no file, but it is a linear module all the same. */
static json_t *modules_left_out(const ck_plan *plan)
{
    return add_modules(ck_model_find(&plan->model, HEAD WEIGHT) ? json_array() : json_pack("[s]", HEAD), plan,
                       is_left_out);
}

static json_t *compressed_tensors(const ck_plan *plan)
{
    const cktile_dtype dtype = plan->settings->dtype;
    const bool nvfp4 = dtype == CKTILE_NVFP4;
    const char *format = nvfp4 ? "nvfp4-pack-quantized" : "mxfp4-pack-quantized";
    json_t *weights = json_pack(
        "{s:i, s:s, s:b, s:b, s:s, s:i, s:s}", "num_bits", 4, "type", "float", "symmetric", true, "dynamic",
        false, "strategy", nvfp4 ? "tensor_group" : "group", "group_size", (int)ck_dtype_scale_block(dtype),
        "scale_dtype", nvfp4 ? "torch.float8_e4m3fn" : "torch.uint8");
    json_t *group = json_pack("{s:s, s:o, s:o, s:n, s:n}", "format", format, "targets",
                              add_modules(json_pack("[s]", "Linear"), plan, needs_naming), "weights", weights,
                              "input_activations", "output_activations");
    return json_pack("{s:s, s:s, s:s, s:{s:o}, s:o}", "quant_method", "compressed-tensors", "format", format,
                     "quantization_status", "compressed", "config_groups", "group_0", group, "ignore",
                     modules_left_out(plan));
}

json_t *ck_scheme(const ck_plan *plan)
{
    if (plan->layout == CK_LAYOUT_COMPRESSED_TENSORS)
        return compressed_tensors(plan);
    if (plan->layout == CK_LAYOUT_GPT_OSS)
        return json_pack("{s:s, s:o}", "quant_method", "mxfp4", "modules_to_not_convert",
                         modules_left_out(plan));
    /* Other loaders know nothing of our padding, so the plain layout does not pose as theirs. */
    return json_pack("{s:s, s:s, s:s}", "quant_method", "cktile", "format",
                     cktile_dtype_name(plan->settings->dtype), "layout", ck_layout_names[plan->layout]);
}
