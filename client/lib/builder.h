/* An operand under construction, which owns its descriptor's arrays. It points into itself: do not move it.
 */
#ifndef CK_LIB_BUILDER_H
#define CK_LIB_BUILDER_H

#include "client/lib/operand.h"

/* One transform by value. The counts say how much of each array is used. */
typedef struct ck_link {
    cktile_transform_kind kind;
    size_t lower_count, upper_count, length_count, value_count;
    int32_t lower[CK_MAX_RANK], upper[CK_MAX_RANK];
    int64_t lengths[CK_MAX_RANK], values[CK_MAX_RANK + 1];
} ck_link;

typedef struct ck_builder {
    cktile_operand operand; /* first, so that freeing it frees the builder */
    ck_desc desc;
    int64_t lengths[CK_MAX_RANK], strides[CK_MAX_RANK];
    cktile_transform transforms[CK_MAX_TRANSFORMS];
    ck_link links[CK_MAX_TRANSFORMS];
} ck_builder;

ck_status ck_builder_init(ck_builder *view, const cktile_operand *base, ck_error *error);

/* Puts a transform on top. What is affine folds into the base, and takes no room. */
ck_status ck_builder_push(ck_builder *view, const ck_link *link, ck_error *error);

/* Gives a view that has no index another shape that has none. */
ck_status ck_builder_reshape_empty(ck_builder *view, size_t rank, const int64_t *lengths, ck_error *error);

/* Pushes the transforms that make one of the common views. */
ck_status ck_builder_step(ck_builder *view, const cktile_view_step *step, ck_error *error);

#endif
