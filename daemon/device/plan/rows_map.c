/* Plans a map, and translates its steps for the machine of kernels/gpu/rows/map.hip. */
#include "daemon/device/plan/rows.h"
#include "kernels/tile/number.h"

#define NOTHING (-1)
#define MOST_DEPTH 3
#define MOST_FLAT_DEPTH 6
#define TEMPORARY_CELLS (CK_MAP_ITEM_RUNS * CK_ROWS_RUN * 4 / CK_MAP_CELL_BYTES)
#define FEWEST_THREADS 16
/* Threads take more than one item only once a unit has so many blocks. */
#define BLOCKS_PER_UNIT 6
/* A shorter dimension would leave most of a run empty. */
#define SHORTEST_RUN 4
/* Of a thread, for an element: with one operand, with one addition, and the same in the general kernel. */
#define OPERAND_CLOCKS 60.0
#define GATHERED_CLOCKS 400.0
#define ADDITION_CLOCKS 30.0
#define GENERAL_STEP_CLOCKS 600.0
#define WIDE_ADDITION_CLOCKS 60.0

typedef struct translation {
    const ck_expression *expression;
    ck_map_args *args;
    ck_map_instruction homes[CK_MAP_VALUES]; /* `source` and `place` say where each value is */
    int last_uses[CK_MAP_VALUES];            /* the step; NOTHING for a value that the result does not need */
    int tenants[CK_MAP_STEPS];               /* the value that each temporary was last given */
    int held;                                /* by the accumulator */
} translation;

static void find_uses(translation *t)
{
    const ck_expression *expression = t->expression;
    for (int value = 0; value < CK_MAP_VALUES; value++)
        t->last_uses[value] = value == expression->result ? expression->step_count : NOTHING;
    for (int i = expression->step_count - 1; i >= 0; i--) {
        const ck_map_step *step = &expression->steps[i];
        if (t->last_uses[ck_first_step(expression) + i] == NOTHING)
            continue;
        for (int at = 0; at < ck_traits_of(step->function).arguments; at++)
            t->last_uses[step->arguments[at]] = (int)ck_max(t->last_uses[step->arguments[at]], i);
    }
}

static ck_map_instruction *emit(translation *t, int function, int operand)
{
    ck_map_instruction *instruction = &t->args->program[t->args->instruction_count++];
    *instruction = operand == NOTHING ? (ck_map_instruction){.place = CK_MAP_NO_CELL} : t->homes[operand];
    instruction->function = (uint8_t)function;
    instruction->keep = CK_MAP_NO_CELL;
    return instruction;
}

static void bring(translation *t, int value)
{
    if (t->held != value)
        emit(t, CK_MAP_LOAD, value);
    t->held = value;
}

/* Before step `now`, has the instruction that made the accumulator's value put it in a temporary. */
static void keep_held(translation *t, int now)
{
    ck_map_args *args = t->args;
    int temporary = 0;
    while (TEMPORARY_CELLS * temporary < args->temporary_cells && t->last_uses[t->tenants[temporary]] >= now)
        temporary++;
    args->temporary_cells = (int32_t)ck_max(args->temporary_cells, TEMPORARY_CELLS * (temporary + 1));
    t->tenants[temporary] = t->held;
    t->homes[t->held] =
        (ck_map_instruction){.source = CK_MAP_TEMPORARY, .place = (uint8_t)(TEMPORARY_CELLS * temporary)};
    args->program[args->instruction_count - 1].keep = t->homes[t->held].place;
}

static bool commutes(int function)
{
    return function == CK_FN_ADD || function == CK_FN_MUL || function == CK_FN_EQ || function == CK_FN_NE;
}

static void translate_step(translation *t, int now)
{
    const ck_map_step *step = &t->expression->steps[now];
    const int count = ck_traits_of(step->function).arguments;
    const bool swapped = commutes(step->function) && step->arguments[1] == t->held;
    const int first = step->arguments[swapped], second = count > 1 ? step->arguments[!swapped] : NOTHING;
    const int third = count > 2 ? step->arguments[2] : NOTHING;
    if (t->held != NOTHING && (t->last_uses[t->held] > now || t->held == second || t->held == third))
        keep_held(t, now);
    bring(t, first);
    if (step->function == CK_FN_WHERE) {
        emit(t, CK_MAP_TEST, NOTHING);
        bring(t, second);
    }
    ck_map_instruction *instruction = emit(t, step->function, count > 2 ? third : second);
    if (step->function == CK_FN_CAST)
        instruction->source = step->dtype;
    t->held = ck_first_step(t->expression) + now;
}

static void translate(const ck_map *map, ck_map_args *args)
{
    const ck_expression *expression = &map->expression;
    translation t = {expression, args, .held = NOTHING};
    for (int i = 0; i < expression->input_count; i++) {
        const ck_dtype type = map->inputs[i].dtype;
        t.homes[i] = (ck_map_instruction){.source = (uint8_t)type, .place = (uint8_t)args->input_cells};
        args->input_cells +=
            CK_MAP_ITEM_RUNS * (int32_t)ck_ceil_div(ck_dtype_bytes(type, CK_ROWS_RUN), CK_MAP_CELL_BYTES);
    }
    for (int i = 0; i < expression->constant_count; i++) {
        const double x = expression->constants[i];
        t.homes[expression->input_count + i] =
            (ck_map_instruction){.source = CK_MAP_CONSTANT, .place = (uint8_t)i};
        args->constants[i] = map->arithmetic == CK_I32 ? (uint32_t)(int32_t)x : ck_f32_bits((float)x);
    }
    find_uses(&t);
    for (int i = 0; i < expression->step_count; i++)
        if (t.last_uses[ck_first_step(expression) + i] != NOTHING)
            translate_step(&t, i);
    bring(&t, expression->result);
}

static bool find_walk(const ck_map *map, ck_map_args *args)
{
    const int count = map->expression.input_count;
    const ck_view *views[CK_LINEAR_VIEWS] = {&map->output};
    ck_walk_spec spec = {.walk = &args->walk, .operands = {&args->output}, .guards = args->guards};
    for (int i = 0; i < count; i++) {
        if (ck_is_fp4(map->inputs[i].dtype))
            return false;
        views[1 + i] = &map->inputs[i];
        spec.operands[1 + i] = &args->inputs[i];
    }
    ck_linear linear;
    if (map->arithmetic == CK_F64 || !ck_linear_of(&linear, views, 1 + count, 0))
        return false;
    int dim = 0;
    while (dim < linear.rank && linear.dims[dim].length < SHORTEST_RUN)
        dim++;
    if (dim < linear.rank)
        ck_linear_promote(&linear, dim);
    spec.run_dim = linear.rank > 0 ? 0 : -1;
    args->rank = linear.rank;
    args->input_count = count;
    if (!ck_linear_walk(&linear, &spec))
        return false;
    args->is_dense = linear.rank > 0 && linear.dims[0].length % (CK_MAP_ITEM_RUNS * CK_ROWS_RUN) == 0;
    for (int i = 0; i <= count; i++)
        args->is_dense &=
            spec.operands[i]->vector && spec.operands[i]->first_guard == spec.operands[i]->end_guard;
    args->row_runs = args->walk.lengths[0];
    args->walk.lengths[0] = (uint32_t)ck_ceil_div(args->row_runs, CK_MAP_ITEM_RUNS);
    args->walk.by_length[0] = ck_magic32_make(args->walk.lengths[0]);
    return ck_walk_items(&args->walk, 0, CK_ROWS_RANK) <= INT32_MAX;
}

static double additions_of(const ck_expression *expression)
{
    double additions = 0;
    for (int i = 0; i < expression->step_count; i++)
        additions += ck_traits_of(expression->steps[i].function).cost;
    return additions;
}

static void price_views(ck_launcher *launcher, const ck_map *map, int along)
{
    for (int i = 0; i < map->expression.input_count; i++)
        ck_price_view(launcher, &map->inputs[i], along, false);
    ck_price_view(launcher, &map->output, along, true);
}

static void price_walk(ck_launcher *launcher, const ck_map *map, const ck_map_args *args)
{
    const int width = CK_MAP_ITEM_RUNS * CK_ROWS_RUN;
    double clocks = ADDITION_CLOCKS * additions_of(&map->expression);
    for (int i = 0; i <= args->input_count; i++) {
        const ck_rows_operand *operand = i < args->input_count ? &args->inputs[i] : &args->output;
        clocks += operand->vector && ck_dtype_bits(operand->dtype) > 8 ? OPERAND_CLOCKS : GATHERED_CLOCKS;
    }
    ck_price_items(launcher, (double)args->items * width * CK_MAP_THREADS / args->threads, width, clocks);
    price_views(launcher, map, ck_nearest_dim(&map->output.desc, 0));
}

static void plan_general(ck_launcher *launcher, const ck_map *map)
{
    const int count = map->expression.input_count;
    const ck_view *views[CK_LINEAR_VIEWS];
    for (int i = 0; i <= count; i++)
        views[i] = i < count ? &map->inputs[i] : &map->output;
    const ck_desc *shape = &map->output.desc;
    const int last = shape->rank - 1;
    const int64_t blocks = ck_looping_blocks(launcher->gpu, ck_desc_count(shape));
    const ck_map_general_args args = {ck_views_table(launcher, views, count + 1),
                                      map->arithmetic,
                                      blocks * CK_ROWS_THREADS,
                                      ck_index_space_between(shape, 0, last),
                                      ck_index_space_between(shape, last, shape->rank),
                                      ck_magic64_make(shape->lengths[last]),
                                      map->expression};
    ck_launch_rows_kernel(launcher, CK_KERNEL_MAP_GENERAL, blocks, &args, sizeof args);
    double clocks =
        GENERAL_STEP_CLOCKS * map->expression.step_count +
        (map->arithmetic == CK_F64 ? WIDE_ADDITION_CLOCKS : ADDITION_CLOCKS) * additions_of(&map->expression);
    for (int i = 0; i <= count; i++)
        clocks += ck_element_clocks(views[i]);
    ck_price_items(launcher, (double)ck_desc_count(shape), 1, clocks);
    price_views(launcher, map, last);
}

/* Whether the map is dense, and a run of each input is one cell or two. */
static bool fills_cells(const ck_map_args *args)
{
    bool fills = args->is_dense;
    for (int i = 0; i < args->input_count; i++)
        fills &= ck_dtype_bytes(args->inputs[i].dtype, CK_ROWS_RUN) >= CK_MAP_CELL_BYTES;
    return fills;
}

static bool is_flat(const ck_map_args *args)
{
    bool flat = fills_cells(args) && args->rank == 1 && args->output.strides[0] == CK_ROWS_RUN;
    for (int i = 0; i < args->input_count; i++)
        flat &= args->inputs[i].strides[0] == CK_ROWS_RUN;
    return flat;
}

void ck_plan_map(ck_launcher *launcher, const ck_map *map)
{
    ck_map_args args = {0};
    if (!find_walk(map, &args)) {
        plan_general(launcher, map);
        return;
    }
    translate(map, &args);
    const int cells = CK_MAP_SHARED / CK_MAP_CELL_BYTES, input_cells = (int)ck_max(args.input_cells, 1);
    args.items = (uint32_t)ck_walk_items(&args.walk, 0, CK_ROWS_RANK);
    args.threads = CK_MAP_THREADS;
    while (args.threads * (args.temporary_cells + input_cells) > cells)
        args.threads -= FEWEST_THREADS;
    const int64_t room = (cells / args.threads - args.temporary_cells) / input_cells;
    const int64_t wanted = ck_ceil_div(args.items, args.threads * launcher->gpu->units * BLOCKS_PER_UNIT);
    args.is_flat = is_flat(&args);
    args.depth = (int32_t)ck_min(ck_min(room, wanted), args.is_flat ? MOST_FLAT_DEPTH : MOST_DEPTH);
    const int64_t blocks = ck_ceil_div(args.items, args.threads * args.depth);
    args.is_short = ck_is_short_launch(launcher, blocks);
    args.locates = args.is_short && args.depth == 1 && fills_cells(&args);
    ck_launch_rows_kernel(launcher, map->arithmetic == CK_I32 ? CK_KERNEL_MAP_I32 : CK_KERNEL_MAP_F32, blocks,
                          &args, sizeof args);
    price_walk(launcher, map, &args);
}

_Static_assert((CK_MAP_INPUTS + CK_MAP_STEPS) * TEMPORARY_CELLS * FEWEST_THREADS <=
                   CK_MAP_SHARED / CK_MAP_CELL_BYTES,
               "some threads have room for any expression");
