#include "client/cli/checkpoint/roles.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

bool ck_name_matches(const char *pattern, const char *name)
{
    char *anywhere = ck_text("*.%s.*", pattern), *dotted = ck_text(".%s.", name);
    const bool found =
        strcmp(pattern, name) == 0 || (anywhere && dotted && fnmatch(anywhere, dotted, 0) == 0);
    free(anywhere);
    free(dotted);
    return found;
}

/* The lists below end with NULL. */
#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool matches_any(const char *const *patterns, const char *name)
{
    while (*patterns && !ck_name_matches(*patterns, name))
        patterns++;
    return *patterns;
}

static bool is_among(const char *const *words, const char *word)
{
    while (word && *words && strcmp(*words, word) != 0)
        words++;
    return word && *words;
}

static bool ends_with_any(const char *const *suffixes, const char *name)
{
    while (*suffixes && !ck_ends_with(name, *suffixes))
        suffixes++;
    return *suffixes;
}

const char *ck_sensitive_role(const char *name)
{
    /* Deeper in a model, these two are ordinary layers. */
    if (is_among(LIST("output.weight", "proj_out.weight"), name) ||
        matches_any(
            LIST("*_head", "head", "embed_out", "output_layer", "score", "classifier", "predictions.decoder"),
            name))
        return "head";
    if (matches_any(LIST("*embed*", "*_emb", "emb", "wte", "wpe", "shared.weight"), name))
        return "embedding";
    if (matches_any(LIST("gate", "router", "*_router", "shared_expert_gate"), name))
        return "router";
    if (matches_any(LIST("*[Nn]orm", "*[Nn]orm[0-9_]*", "ln", "ln_*"), name))
        return "norm";
    return matches_any(LIST("*bias", "*bias_*"), name) ? "bias" : NULL;
}

bool ck_is_expert_stack(const ck_weight *weight)
{
    return weight->shape.rank == 3 && (strstr(weight->name, "expert") || strstr(weight->name, "moe"));
}

ck_order ck_expert_order(const char *model_type)
{
    /* qwen3_vl_moe is not here, since checkpoints of it exist in both orders. */
    if (is_among(LIST("gpt_oss", "llama4", "llama4_text", "aria", "aria_text"), model_type))
        return CK_ORDER_IN_OUT;
    if (is_among(LIST("mixtral", "qwen2_moe", "qwen3_moe", "qwen3_next", "qwen3_5_moe", "qwen3_5_moe_text",
                      "deepseek_v2", "deepseek_v3", "glm4_moe", "olmoe", "phimoe", "gemma4", "gemma4_text",
                      "granitemoe", "granitemoeshared", "granitemoehybrid"),
                 model_type))
        return CK_ORDER_OUT_IN;
    return CK_ORDER_UNKNOWN;
}

bool ck_has_transposed_linears(const char *model_type)
{
    return is_among(LIST("gpt2", "openai-gpt", "imagegpt"), model_type);
}

int ck_fused_set(const char *name, size_t *prefix_length)
{
    const char *const *const sets[] = {
        LIST("q_proj", "k_proj", "v_proj"),
        LIST("gate_proj", "up_proj"),
        LIST("wq", "wk", "wv"),
        LIST("w1", "w3"),
        LIST("query", "key", "value"),
        LIST("q_a_proj", "kv_a_proj_with_mqa"),
    };
    const size_t end = strlen(name) - (ck_ends_with(name, ".weight") ? strlen(".weight") : 0);
    const char *dot = memrchr(name, '.', end), *module = dot ? dot + 1 : name;
    *prefix_length = module - name;
    for (size_t set = 0; set < CLI_COUNT(sets); set++)
        for (const char *const *member = sets[set]; *member; member++)
            if (strlen(*member) == end - *prefix_length && strncmp(*member, module, strlen(*member)) == 0)
                return (int)set + 1;
    return 0;
}

bool ck_is_activation_scale(const char *name)
{
    return ends_with_any(LIST(".input_scale", ".input_global_scale", ".output_scale", ".q_scale", ".k_scale",
                              ".v_scale", ".kv_scale"),
                         name);
}

bool ck_is_foreign_part(const char *name)
{
    return ends_with_any(LIST("weight_scale", "weight_scale_inv", "weight_scale_2", "weight_packed",
                              "weight_zero_point", ".qweight", ".pre_quant_scale"),
                         name);
}
