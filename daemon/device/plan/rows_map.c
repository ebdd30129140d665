/* Plans a map, and translates its steps for the machine of kernels/gpu/rows/map.hip. */
#include <string.h>

#include "daemon/device/plan/rows.h"
#include "kernels/tile/number.h"

#define NOTHING (-1)
#define MOST_CELLS (CK_ROWS_SHARED / CK_ROWS_PIECE / 64)
/* For each unit. A smaller map is done sooner by more threads. */
#define LEAST_WIDE_ELEMENTS INT64_C(8192)
/* With shorter rows or fewer elements, too many of an input's shifted runs would need mending. */
#define LEAST_SHIFTED_LENGTH 32
#define LEAST_SHIFTED_SPAN 4096
#define LEAST_OVERREAD_SPAN (2 * CK_ROWS_RUN) /* the kernel tests whether a shifted run fits */
/* Of a thread, for an element: with one operand, guard or addition, and with a step of the general kernel. */
#define OPERAND_CLOCKS 40.0
#define GATHERED_CLOCKS 200.0
#define SCATTERED_CLOCKS 700.0
#define GUARD_CLOCKS 100.0
#define ADDITION_CLOCKS 30.0
#define GENERAL_STEP_CLOCKS 600.0
#define WIDE_ADDITION_CLOCKS 60.0

typedef struct instance {
    ck_rows_kernel kernel;
    int threads, runs;
} instance;

static bool is_staged(instance in)
{
    return in.kernel == CK_KERNEL_MAP_F32_STAGED || in.kernel == CK_KERNEL_MAP_I32_STAGED;
}

/* ---- The program ---- */

typedef struct translation {
    const ck_expression *expression;
    ck_map_args *args;
    const uint8_t *least_cells;              /* of each input */
    ck_map_instruction homes[CK_MAP_VALUES]; /* `source` and `place` say where each value is */
    int last_uses[CK_MAP_VALUES];            /* the step; NOTHING for a value that the result does not need */
    int last_reads[MOST_CELLS];              /* the step, for what each cell was last given */
    ck_dtype arithmetic;
    int runs, cells; /* of a thread */
    int held;        /* by the accumulator */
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

/* Gives a value the first cells that step `now` and those after it do not read. */
static void house(translation *t, int value, ck_dtype type, int now)
{
    const int least = value < t->expression->input_count ? t->least_cells[value] : 0;
    const int count = (int)ck_max((int64_t)t->runs * ck_cells_of_run(type), least);
    int first = 0;
    for (int cell = 0; cell < ck_min(first + count, MOST_CELLS); cell++)
        first = t->last_reads[cell] >= now ? cell + 1 : first;
    for (int cell = first; cell < ck_min(first + count, MOST_CELLS); cell++)
        t->last_reads[cell] = (int)ck_max(t->last_uses[value], now);
    t->cells = (int)ck_max(t->cells, first + count);
    t->homes[value] = (ck_map_instruction){.source = (uint8_t)type, .place = (uint8_t)first};
}

/* Before step `now`, has the instruction that made the accumulator's value put it in a temporary. */
static void keep_held(translation *t, int now)
{
    house(t, t->held, t->arithmetic, now);
    t->args->program[t->args->instruction_count - 1].keep = t->homes[t->held].place;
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

/* Returns the shared memory of a block. */
static int64_t translate(const ck_map *map, instance in, ck_map_args *args, const uint8_t *least_cells)
{
    const ck_expression *expression = &map->expression;
    translation t = {expression,      args,
                     least_cells,     .arithmetic = map->arithmetic,
                     .runs = in.runs, .cells = in.runs * ck_cells_of_run(map->output.dtype),
                     .held = NOTHING};
    for (int cell = 0; cell < MOST_CELLS; cell++)
        t.last_reads[cell] = NOTHING;
    find_uses(&t);
    for (int i = 0; i < expression->input_count; i++) {
        house(&t, i, map->inputs[i].dtype, 0);
        args->inputs[i].place = t.homes[i].place;
    }
    for (int i = 0; i < expression->constant_count; i++) {
        const double x = expression->constants[i];
        t.homes[expression->input_count + i] =
            (ck_map_instruction){.source = CK_MAP_CONSTANT, .place = (uint8_t)i};
        args->constants[i] = map->arithmetic == CK_F64   ? ck_f64_bits(x)
                             : map->arithmetic == CK_I32 ? (uint32_t)(int32_t)x
                                                         : ck_f32_bits((float)x);
    }
    args->instruction_count = 0;
    for (int i = 0; i < expression->step_count; i++)
        if (t.last_uses[ck_first_step(expression) + i] != NOTHING)
            translate_step(&t, i);
    bring(&t, expression->result);
    args->program[args->instruction_count].function = CK_MAP_LOAD;
    return (int64_t)t.cells * in.threads * CK_ROWS_PIECE;
}

/* ---- The walk ---- */

/* Whether its offset is the number of the element, and the element `head` is aligned. */
static bool is_packed(const ck_linear *linear, int view, int64_t head)
{
    int64_t count = 1;
    for (int dim = 0; dim < linear->rank; count *= linear->dims[dim++].length)
        if (linear->sums[view].factors[dim] != count)
            return false;
    const uint64_t size = ck_dtype_bytes(linear->views[view]->dtype, 1);
    return ((uintptr_t)linear->views[view]->data + (uint64_t)(linear->sums[view].constant + head) * size) %
               ck_min(CK_ROWS_RUN * size, CK_ROWS_PIECE) ==
           0;
}

/* Where a packed output is aligned, and with it the most inputs. NOTHING if it is not packed. */
static int find_head(const ck_linear *linear)
{
    int best = NOTHING, most = 0;
    for (int head = 0; head < CK_ROWS_RUN; head++) {
        int aligned = 0;
        for (int view = 0; view < linear->view_count && is_packed(linear, 0, head); view++)
            aligned += is_packed(linear, view, head);
        best = aligned > most ? head : best;
        most = (int)ck_max(most, aligned);
    }
    return best;
}

/* Lengthens a dimension to a multiple, with a guard for all views, if there is room for that. */
static void pad(ck_linear *linear, int dim, int64_t multiple)
{
    const int64_t length = linear->dims[dim].length;
    if (length % multiple == 0 || linear->guard_count == CK_ROWS_GUARDS)
        return;
    ck_linear_sum *guard = &linear->sums[CK_LINEAR_VIEWS + linear->guard_count];
    *guard = (ck_linear_sum){0};
    guard->factors[dim] = 1;
    linear->limits[linear->guard_count++] = length;
    linear->dims[dim].length = ck_round_up(length, multiple);
}

/* The bit of the guard that pad() has added, or 0. */
static uint32_t lengthening_guard(const ck_linear *linear)
{
    return (1U << linear->guard_count) - (1U << linear->guard_ends[linear->view_count - 1]);
}

/* Before any dimension is lengthened. */
static void place_bounds(const ck_linear *linear, int view, ck_map_operand *input)
{
    int64_t begin = 0, end = 0;
    if (ck_linear_reach(linear, &linear->sums[view], 0) > 0x1p56)
        return;
    ck_linear_bounds(linear, view, &begin, &end);
    input->begin = (uint32_t)(begin - linear->sums[view].constant);
    input->span = (uint32_t)(end - begin);
}

/* The widest way that it allows: as vectors, shifted, or else element by element. */
static void choose_reading(const ck_linear *linear, int view, ck_map_args *args)
{
    ck_map_operand *input = &args->inputs[view - 1];
    const int64_t step = linear->sums[view].factors[0];
    if (input->guards == lengthening_guard(linear) && step == 0)
        input->guards = 0;
    if (input->guards &&
        (input->guards != lengthening_guard(linear) || step != 1 || input->span < LEAST_OVERREAD_SPAN))
        return;
    if (input->guards)
        args->overread |= 1 << (view - 1);
    if (input->vector)
        args->copied |= !input->guards << (view - 1);
    else if ((input->size == 2 || input->size == 4) && step == 1 && input->span >= LEAST_SHIFTED_SPAN &&
             linear->dims[0].length >= LEAST_SHIFTED_LENGTH)
        args->shifted |= 1 << (view - 1);
}

static bool place_sum(const ck_linear *linear, const ck_linear_sum *from, ck_map_sum *sum)
{
    uint32_t back = 0;
    for (int dim = 0; dim < linear->rank; dim++) {
        sum->factors[dim] = (uint32_t)from->factors[dim];
        sum->steps[dim] = sum->factors[dim] - back;
        back += sum->factors[dim] * (uint32_t)(linear->dims[dim].length - 1);
    }
    sum->steps[linear->rank] = 0 - back;
    return ck_linear_reach(linear, from, 0) < INT32_MAX;
}

static bool place_operand(const ck_linear *linear, int view, const ck_map_args *args, ck_map_operand *operand)
{
    const ck_view *of = linear->views[view];
    ck_linear_sum offset = linear->sums[view];
    operand->dtype = of->dtype;
    operand->size = (int32_t)ck_dtype_bytes(of->dtype, 1);
    /* With padding it may lie outside the tensor. */
    operand->data = (char *)of->data + ck_wrapping_mad(offset.constant, operand->size, 0);
    operand->vector =
        is_packed(linear, view, args->head) || (!args->wraps && ck_linear_allows_vectors(linear, view, 0));
    for (int guard = view > 0 ? linear->guard_ends[view - 1] : 0; guard < linear->guard_count; guard++)
        if (guard < linear->guard_ends[view] || guard >= linear->guard_ends[linear->view_count - 1])
            operand->guards |= 1 << guard;
    offset.constant = 0;
    return place_sum(linear, &offset, &operand->offset);
}

static bool place_dims(const ck_linear *linear, ck_map_args *args)
{
    int64_t count = 1;
    for (int dim = 0; dim < linear->rank; dim++) {
        const int64_t length = linear->dims[dim].length;
        if (length < 1 || length > (INT32_MAX - CK_ROWS_RUN) / count)
            return false;
        count *= length;
        args->dims[dim] =
            (ck_map_dim){(uint32_t)length, ck_magic32_make((uint32_t)length), .period = (uint32_t)count};
        for (int64_t i = 0; i < CK_ROWS_RUN; i += count)
            args->dims[dim].repeats |= UINT32_C(1) << 4 * i;
    }
    for (int dim = linear->rank; dim < CK_ROWS_RANK; dim++)
        args->dims[dim] = (ck_map_dim){1, .by_length = ck_magic32_make(1)};
    args->count = (uint32_t)count;
    args->rank = linear->rank;
    /* Rows of whole runs keep them, if the output allows. */
    const bool has_whole_rows = linear->dims[0].length % CK_ROWS_RUN == 0;
    const bool shifts =
        count >= CK_ROWS_THREADS && linear->guard_count == 0 && !(has_whole_rows && is_packed(linear, 0, 0));
    args->head = shifts ? (uint32_t)ck_max(find_head(linear), 0) : 0;
    args->wraps = !has_whole_rows || args->head > 0;
    return true;
}

static bool find_walk(const ck_map *map, ck_map_args *args)
{
    const ck_expression *expression = &map->expression;
    const ck_view *views[CK_LINEAR_VIEWS] = {&map->output};
    bool fits = ck_is_value_type(map->output.dtype, map->arithmetic);
    for (int i = 0; i < expression->input_count; i++) {
        views[1 + i] = &map->inputs[i];
        fits &= ck_is_value_type(map->inputs[i].dtype, map->arithmetic);
    }
    for (int i = 0; i < expression->step_count; i++)
        fits &= expression->steps[i].function != CK_FN_CAST ||
                ck_is_value_type(expression->steps[i].dtype, map->arithmetic);
    ck_linear linear;
    if (!fits || !ck_linear_of(&linear, views, 1 + expression->input_count, 0) || linear.rank > CK_ROWS_RANK)
        return false;
    if (linear.rank == 0)
        linear.dims[linear.rank++].length = 1;
    for (int view = 1; view < linear.view_count; view++)
        place_bounds(&linear, view, &args->inputs[view - 1]);
    /* Unless the output goes on from one row to the next, a run that stays in its row is cheaper to store. */
    if (linear.dims[0].length > CK_ROWS_RUN && find_head(&linear) == NOTHING)
        pad(&linear, 0, CK_ROWS_RUN);
    if (!place_dims(&linear, args))
        return false;
    args->input_count = expression->input_count;
    for (int view = 0; view < linear.view_count; view++) {
        ck_map_operand *operand = view > 0 ? &args->inputs[view - 1] : &args->output;
        fits &= place_operand(&linear, view, args, operand);
        if (view > 0)
            choose_reading(&linear, view, args);
    }
    args->is_dense =
        args->count % CK_ROWS_RUN == 0 && args->head == 0 && args->copied == (1U << args->input_count) - 1;
    args->copied = linear.rank <= CK_MAP_FIRST_DIMS ? args->copied : 0;
    args->stores_vectors = args->output.vector && !args->output.guards;
    if (args->output.guards && args->output.guards == lengthening_guard(&linear))
        args->tail = linear.limits[linear.guard_count - 1] % CK_ROWS_RUN;
    for (int i = 0; i < linear.guard_count; i++) {
        const ck_linear_sum *sum = ck_linear_guard(&linear, i);
        args->guards[i].constant = (uint32_t)sum->constant;
        args->guards[i].limit = (uint32_t)ck_min(linear.limits[i], INT32_MAX);
        fits &= place_sum(&linear, sum, &args->guards[i].sum);
    }
    return fits;
}

/* ---- Launches ---- */

static double additions_of(const ck_expression *expression)
{
    double additions = 0;
    for (int i = 0; i < expression->step_count; i++)
        additions += ck_traits_of(expression->steps[i].function).cost;
    return additions;
}

/* `staged` has a bit for each input that a tile or a box reads in its own order. */
static void price_views(ck_launcher *launcher, const ck_map *map, int along, uint32_t staged)
{
    for (int i = 0; i < map->expression.input_count; i++)
        ck_price_view(launcher, &map->inputs[i], staged >> i & 1 ? CK_BEST_ORDER : along, false);
    ck_price_view(launcher, &map->output, along, true);
}

static void price_walk(ck_launcher *launcher, const ck_map *map, const ck_map_staged_args *with, instance in)
{
    const ck_map_args *args = &with->map;
    double clocks =
        (map->arithmetic == CK_F64 ? WIDE_ADDITION_CLOCKS : ADDITION_CLOCKS) * additions_of(&map->expression);
    for (int i = 0; i <= args->input_count; i++) {
        const ck_map_operand *operand = i < args->input_count ? &args->inputs[i] : &args->output;
        clocks += (operand->vector ? OPERAND_CLOCKS : GATHERED_CLOCKS) +
                  GUARD_CLOCKS * __builtin_popcount(operand->guards);
    }
    clocks += args->output.vector ? 0 : SCATTERED_CLOCKS;
    ck_price_items(launcher, args->count, in.runs * CK_ROWS_RUN, clocks);
    price_views(launcher, map, ck_nearest_dim(&map->output.desc, 0), with->owners);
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
    ck_launch_rows_kernel(launcher, CK_KERNEL_MAP_GENERAL, blocks, 0, &args, sizeof args);
    double clocks =
        GENERAL_STEP_CLOCKS * map->expression.step_count +
        (map->arithmetic == CK_F64 ? WIDE_ADDITION_CLOCKS : ADDITION_CLOCKS) * additions_of(&map->expression);
    for (int i = 0; i <= count; i++)
        clocks += ck_element_clocks(views[i]);
    ck_price_items(launcher, (double)ck_desc_count(shape), 1, clocks);
    price_views(launcher, map, last, 0);
}

/* Not one that is read again and again, or that has scattered runs. */
static bool is_worth_prefetching(const ck_map_args *args, int which)
{
    const ck_map_operand *input = &args->inputs[which];
    return (!input->guards || args->overread >> which & 1) && input->offset.leap != 0 &&
           input->offset.steps[0] <= 1;
}

/* A guess at whether it is an earlier input in another order, as where RoPE swaps halves. */
static bool reorders_another(const ck_map_args *args, const ck_map_operand *input)
{
    for (const ck_map_operand *other = args->inputs; other < input; other++)
        if (other->size == input->size && other->span == input->span &&
            other->offset.leap == input->offset.leap &&
            memcmp(other->offset.factors, input->offset.factors, sizeof input->offset.factors) != 0)
            return true;
    return false;
}

/* A request for a line costs the cache as much as a load, so what two inputs read is asked for once. */
static void plan_prefetching(ck_map_args *args, instance in)
{
    const bool pays =
        !args->is_short && args->rank <= CK_MAP_FIRST_DIMS && (args->deal.height_shift == 0 || is_staged(in));
    int64_t widest = 2, ahead = CK_MAP_AHEAD;
    args->prefetched = 0;
    for (int i = 0; i < args->input_count && pays; i++) {
        if (!is_worth_prefetching(args, i))
            continue;
        if (reorders_another(args, &args->inputs[i]))
            ahead = 2L * CK_MAP_AHEAD;
        else
            args->prefetched |= 1 << i;
        widest = ck_max(widest, args->inputs[i].size);
    }
    args->leaps_ahead = (uint32_t)(ahead / (widest * in.runs * args->deal.leap) * in.runs);
    /* A thread's own runs are worth it only where it loads them one input at a time. */
    args->prefetched &= args->leaps_ahead ? ~0U : args->shifted;
}

/* False if the map's shape does not suit the instance, or a block has no room for the expression's values. */
static bool launch(ck_launcher *launcher, const ck_map *map, ck_map_staged_args *with, instance in)
{
    ck_map_args *args = &with->map;
    with->owners = 0;
    memset(with->cells, 0, sizeof with->cells);
    const int64_t blocks =
        is_staged(in) ? ck_deal_staged(with, in.threads, in.runs) : ck_deal_map(args, in.threads, in.runs);
    const int64_t shared_bytes = blocks ? translate(map, in, args, with->cells) : 0;
    if (shared_bytes > CK_ROWS_SHARED || blocks == 0)
        return false;
    args->is_short = ck_is_short_launch(launcher, blocks);
    plan_prefetching(args, in);
    ck_launch_rows_kernel(launcher, in.kernel, blocks, shared_bytes, with,
                          with->owners ? sizeof *with : sizeof *args);
    price_walk(launcher, map, with, in);
    return true;
}

static bool plan_linear(ck_launcher *launcher, const ck_map *map)
{
    ck_map_staged_args args = {.owners = 0};
    if (!find_walk(map, &args.map))
        return false;
    if (map->arithmetic == CK_F64)
        return launch(launcher, map, &args, (instance){CK_KERNEL_MAP_F64, CK_MAP_F64});
    const ck_rows_kernel plain = map->arithmetic == CK_I32 ? CK_KERNEL_MAP_I32 : CK_KERNEL_MAP_F32,
                         staged = plain + 1, narrow = plain + 2;
    if (args.map.count >= LEAST_WIDE_ELEMENTS * launcher->gpu->units &&
        (launch(launcher, map, &args, (instance){staged, CK_MAP_LARGE}) ||
         launch(launcher, map, &args, (instance){plain, CK_MAP_LARGE})))
        return true;
    return launch(launcher, map, &args, (instance){narrow, CK_MAP_SMALL});
}

void ck_plan_map(ck_launcher *launcher, const ck_map *map)
{
    if (!plan_linear(launcher, map))
        plan_general(launcher, map);
}
