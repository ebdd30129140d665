#include "daemon/device/plan/hopper.h"

/* The copy engine's limits on addresses and strides. */
#define MAP_ALIGNMENT 16
#define MAP_STRIDE_LIMIT (INT64_C(1) << 40)

/* Leaves room in 32 bits for a tile past the edge, and for the jobs of a split K. */
#define COUNT_LIMIT (INT64_C(1) << 30)
#define MOST_SPLITS 256
#define LEAST_STEPS_OF_A_SPLIT 2

bool ck_hopper_can_count(const ck_gemm_args *args)
{
    const double smallest_tiles =
        (double)args->batch * (double)ck_ceil_div(args->m, 64) * (double)ck_ceil_div(args->n, 32);
    return args->m < COUNT_LIMIT && args->n < COUNT_LIMIT && args->k < COUNT_LIMIT &&
           smallest_tiles < COUNT_LIMIT;
}

/* Gives the strides that are never applied values that the copy engine accepts. */
static ck_hopper_tensor normalized(ck_hopper_tensor tensor)
{
    ck_matrix *matrix = &tensor.matrix;
    if (tensor.inner == 1)
        matrix->col_stride = 1;
    if (tensor.outer == 1)
        matrix->row_stride = ck_round_up(tensor.inner, MAP_ALIGNMENT);
    if (tensor.batch == 1 || matrix->batch_stride == 0) {
        tensor.batch = 1;
        matrix->batch_stride = matrix->row_stride;
    }
    return tensor;
}

bool ck_hopper_can_map(ck_hopper_tensor tensor)
{
    tensor = normalized(tensor);
    const ck_matrix *matrix = &tensor.matrix;
    return ck_rows_are_aligned(matrix, MAP_ALIGNMENT) && matrix->row_stride >= tensor.inner &&
           matrix->batch_stride > 0 &&
           ck_dtype_bytes(matrix->dtype, ck_max(matrix->row_stride, matrix->batch_stride)) < MAP_STRIDE_LIMIT;
}

void ck_hopper_map(ck_launcher *launcher, ck_tensor_map *map, ck_hopper_tensor tensor, int box_rows,
                   int box_row_bytes)
{
    tensor = normalized(tensor);
    const int size = ck_dtype_bytes(tensor.matrix.dtype, 1);
    const ck_tensor_map_spec spec = {
        .data = tensor.matrix.data,
        .element_bytes = size,
        .rank = 3,
        .swizzle_bytes = box_row_bytes == CK_HOPPER_ROW_BYTES ? CK_HOPPER_ROW_BYTES : 0,
        .lengths = {tensor.inner, tensor.outer, tensor.batch},
        .stride_bytes = {size, size * tensor.matrix.row_stride, size * tensor.matrix.batch_stride},
        .box = {box_row_bytes / size, box_rows, 1},
    };
    launcher->tensor_map(launcher, map, &spec);
}

static int64_t tiles_of(const ck_hopper_work *work)
{
    return work->batch * work->rows * work->columns;
}

ck_hopper_schedule ck_hopper_schedule_of(const ck_hopper_work *work, int64_t splits, int64_t band)
{
    /* The fewest clusters that need no extra round: they finish together, and have L2 to themselves. */
    const int64_t jobs = tiles_of(work) * splits;
    return (ck_hopper_schedule){
        .jobs = jobs,
        .clusters = ck_ceil_div(jobs, ck_ceil_div(jobs, work->clusters)),
        .rows = work->rows,
        .columns = work->columns,
        .band = ck_min(band, work->rows),
        .batch = work->batch,
        .splits = splits,
        .steps = work->steps,
    };
}

int64_t ck_hopper_splits(const ck_hopper_work *work, const ck_gemm_hints *hints, ck_hopper_cost *cost,
                         const void *context)
{
    const int64_t tiles = tiles_of(work);
    if (hints->split_k > 0)
        return ck_min(ck_min(hints->split_k, work->steps), COUNT_LIMIT / tiles);

    const int64_t most = ck_min(work->steps / LEAST_STEPS_OF_A_SPLIT, MOST_SPLITS);
    int64_t best = 1;
    double least = cost(context, 1);
    for (int half_rounds = 1; half_rounds <= 8; half_rounds *= 2) {
        const int64_t splits = ck_min(half_rounds * work->clusters / (2 * tiles), most);
        const double seconds = splits > best ? cost(context, splits) : least;
        if (seconds < least) {
            least = seconds;
            best = splits;
        }
    }
    return best;
}
