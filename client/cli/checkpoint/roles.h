/* What a tensor does in its model, as far as its name and the model's type tell. */
#ifndef CK_CHECKPOINT_ROLES_H
#define CK_CHECKPOINT_ROLES_H

#include "client/cli/checkpoint/settings.h"

/* Whether a shell pattern matches a name, or a run of its dotted parts. */
bool ck_name_matches(const char *pattern, const char *name);

/* "embedding", "norm", "router", "head" or "bias" for a tensor that is left alone by default; else NULL. */
const char *ck_sensitive_role(const char *name);

/* Whether it holds all of a layer's experts, as [E, ., .]. */
bool ck_is_expert_stack(const ck_weight *weight);

/* How a model stores those. `model_type` may be NULL, here and below. */
ck_order ck_expert_order(const char *model_type);

/* Whether a model stores even its linear weights as [in, out], like GPT-2. */
bool ck_has_transposed_linears(const char *model_type);

/*
 * Servers fuse q/k/v and gate/up into one product each, with one tensor scale. For such a weight this gives
 * the number of its set, from 1, and the length of the start that the set's names share; else 0.
 */
int ck_fused_set(const char *name, size_t *prefix_length);

/* Whether it is a scale for activations or the KV cache, which a weight-only checkpoint does not have. */
bool ck_is_activation_scale(const char *name);

/* Whether it belongs to a kind of quantization that we do not read, such as FP8, GPTQ or AWQ. */
bool ck_is_foreign_part(const char *name);

#endif
