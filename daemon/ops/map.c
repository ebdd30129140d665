/* Maps. Their axes are the dimensions of the output. */
#include <math.h>
#include <string.h>

#include "daemon/ops/rows.h"

#define ROLE_OUTPUT CK_MAP_INPUTS

/* One addition of a step takes about as long as so many operations of a 16-bit product. */
#define STEP_FLOPS 60.0
#define WIDE_STEP_FLOPS 600.0

/* The decoder has seen to the counts, and to the functions and the number of their arguments. */
static ck_status check_steps(const ck_expression *expression, ck_error *error)
{
    const int first = ck_first_step(expression);
    for (int i = 0; i < expression->step_count; i++) {
        const ck_map_step *step = &expression->steps[i];
        for (int at = 0; at < ck_traits_of(step->function).arguments; at++)
            if (step->arguments[at] >= first + i)
                return CK_INVALID("step %d of the map takes a value that does not come before it", i);
        if (step->function != CK_FN_CAST && step->dtype != CK_NONE)
            return CK_INVALID("step %d of the map names a type, but is no cast", i);
        if (step->function == CK_FN_CAST &&
            (step->dtype == CK_NONE || step->dtype >= CK_DTYPE_END || ck_is_fp4((ck_dtype)step->dtype)))
            return CK_INVALID("step %d of the map cannot cast to %s", i,
                              ck_dtype_name((ck_dtype)step->dtype));
    }
    if (expression->result >= first + expression->step_count)
        return CK_INVALID("the result of the map is none of its values");
    return CK_OK;
}

static ck_dtype arithmetic_of(const ck_task *task)
{
    const ck_expression *expression = &task->options.map;
    bool whole = true, wide = ck_has_f64(task);
    for (int i = 0; i < expression->constant_count; i++) {
        const double x = expression->constants[i];
        whole &= x >= INT32_MIN && x <= INT32_MAX && x == floor(x);
    }
    for (const ck_map_step *step = expression->steps; step < expression->steps + expression->step_count;
         step++) {
        whole &= ck_traits_of(step->function).whole && (!step->dtype || ck_is_integer((ck_dtype)step->dtype));
        wide |= step->dtype == CK_F64;
    }
    if (ck_has_only_integers(task))
        return whole ? CK_I32 : CK_F64;
    return wide ? CK_F64 : CK_F32;
}

static ck_status validate(ck_task *group, size_t count, const ck_device_info *device, ck_error *error)
{
    (void)device;
    ck_task *task = &group[count - 1];
    CK_TRY(check_steps(&task->options.map, error));
    CK_TRY(ck_check_plain_output(task, ROLE_OUTPUT, error));
    ck_operand *output = task->operands[ROLE_OUTPUT];
    for (int role = 0; role < ROLE_OUTPUT; role++) {
        CK_TRY(ck_stretch_input(task, role, ROLE_OUTPUT, error));
        CK_TRY(ck_check_in_place(task, role, ROLE_OUTPUT, error));
    }
    if (output->desc.rank == 0) {
        output->added = 1;
        for (int role = 0; role <= ROLE_OUTPUT; role++)
            if (task->operands[role])
                ck_desc_broadcast(&task->operands[role]->desc, 1, (int64_t[]){1});
    }
    task->empty = ck_desc_count(&output->desc) == 0;
    task->axes = output->desc.rank;
    memcpy(task->lengths, output->desc.lengths, sizeof output->desc.lengths);
    return CK_OK;
}

static double seconds(const ck_task *task, const int64_t *lengths, const ck_device_info *device)
{
    const ck_expression *expression = &task->options.map;
    double flops = 0;
    for (int i = 0; i < expression->step_count; i++)
        flops += ck_traits_of(expression->steps[i].function).cost;
    flops *= arithmetic_of(task) == CK_F64 ? WIDE_STEP_FLOPS : STEP_FLOPS;
    for (int role = 0; role <= ROLE_OUTPUT; role++)
        flops += ck_element_flops(task->operands[role]);
    for (int axis = 0; axis < task->axes; axis++)
        flops *= (double)lengths[axis];
    return flops / device->rates.flops16;
}

static ck_status lower(const ck_task *task, size_t count, ck_lowering *lowering, ck_error *error)
{
    (void)count;
    ck_op op; /* too large to clear for each small request */
    op.kind = CK_OP_MAP;
    for (int role = 0; role < CK_MAP_INPUTS; role++)
        lowering->view(lowering, task->operands[role], &op.map.inputs[role]);
    lowering->view(lowering, task->operands[ROLE_OUTPUT], &op.map.output);
    op.map.expression = task->options.map;
    op.map.arithmetic = arithmetic_of(task);
    op.map.unused = 0;
    return lowering->emit(lowering, &op, error);
}

const ck_operation ck_map_operation = {
    .name = "map",
    .noun = "map",
    .roles = {"input a", "input b", "input c", "input d", "input e", "input f", "input g", "input h",
              "output"},
    .outputs = 1 << ROLE_OUTPUT,
    .features = {"map"},
    .cut = CK_CUT_RANGES,
    .validate = validate,
    .seconds = seconds,
    .lower = lower,
};
