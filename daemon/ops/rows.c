#include "daemon/ops/rows.h"

#define PLAIN_FLOPS 250.0
#define AWKWARD_FLOPS 6000.0
#define PLAIN_RANK 6

ck_status ck_check_plain_output(const ck_task *task, int role, ck_error *error)
{
    const ck_operand *output = task->operands[role];
    const char *name = task->operation->roles[role];
    if (!output)
        return CK_INVALID("the %s has no %s", task->operation->noun, name);
    if (ck_is_fp4(output->shape.dtype))
        return CK_INVALID("the %s of a %s cannot be %s: write a wider type, and convert that", name,
                          task->operation->noun, ck_dtype_name(output->shape.dtype));
    return CK_OK;
}

ck_status ck_stretch_input(ck_task *task, int role, int output, ck_error *error)
{
    const ck_operation *operation = task->operation;
    ck_operand *input = task->operands[role];
    const ck_desc *to = &task->operands[output]->desc;
    if (input && !ck_desc_broadcast(&input->desc, to->rank, to->lengths))
        return CK_INVALID("%s of the %s has shape %s, which does not stretch to the %s's %s",
                          operation->roles[role], operation->noun, CK_SHAPE_TEXT(&input->desc),
                          operation->roles[output], CK_SHAPE_TEXT(to));
    return CK_OK;
}

ck_status ck_check_in_place(const ck_task *task, int role, int output, ck_error *error)
{
    const ck_operation *operation = task->operation;
    const ck_operand *from = task->operands[role], *to = task->operands[output];
    if (ck_operands_overlap(from, to) && !ck_desc_equal(&from->desc, &to->desc))
        return CK_INVALID("the %s of the %s overlaps %s, but is not the same view", operation->roles[output],
                          operation->noun, operation->roles[role]);
    return CK_OK;
}

bool ck_has_only_integers(const ck_task *task)
{
    for (int role = 0; role < CK_MAX_ROLES; role++)
        if (task->operands[role] && !ck_is_integer(task->operands[role]->shape.dtype))
            return false;
    return true;
}

bool ck_has_f64(const ck_task *task)
{
    for (int role = 0; role < CK_MAX_ROLES; role++)
        if (task->operands[role] && task->operands[role]->shape.dtype == CK_F64)
            return true;
    return false;
}

static bool has_divisions(const ck_desc *view)
{
    for (int step = 0; step < view->step_count; step++)
        if (view->steps[step].kind != CK_STEP_GUARD)
            return true;
    return false;
}

double ck_element_flops(const ck_operand *operand)
{
    if (!operand)
        return 0;
    const int bits = ck_dtype_bits(operand->shape.dtype);
    const bool chained = operand->desc.rank > PLAIN_RANK || has_divisions(&operand->desc);
    return bits < 8 || chained ? AWKWARD_FLOPS : bits == 64 ? 2 * PLAIN_FLOPS : PLAIN_FLOPS;
}
