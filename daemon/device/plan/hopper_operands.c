/* Operands and outputs as the Hopper kernels take them. */
#include "daemon/device/plan/hopper.h"

#include <math.h>
#include <string.h>

/* TMA's limits on addresses and strides. */
#define MAP_ALIGNMENT 16
#define MAP_STRIDE_LIMIT (INT64_C(1) << 40)
#define IM2COL_CORNER_LIMIT 128
#define IM2COL_TAP_LIMIT 256
#define IM2COL_MOST_STEP 8
#define IM2COL_LEAST_BYTES (128 << 10) /* drivers have mapped smaller images wrongly */

/* Leaves room in 32 bits for a tile past the edge. */
#define COUNT_LIMIT (INT64_C(1) << 30)

/* Clocks for an element of D, fitted to timings on an H100 and an H200. */
#define STORE_BYTE_CLOCKS 0.0497
#define BIAS_CLOCKS 0.0256
#define ACTIVATION_CLOCKS 0.218
#define RESIDUAL_CLOCKS 0.136
#define OPERAND_CLOCKS 0.4
#define TRANSPOSE_CLOCKS 0.1
#define GENERAL_CLOCKS 0.5

/* More, of a thread, for an element of a tile whose D has a rare type or is not in rows. */
#define UNUSUAL_CLOCKS 3000.0

bool ck_hopper_can_count(const ck_gemm_args *args)
{
    const double rows =
        args->routes.tiles ? (double)args->m : (double)args->batch * (double)ck_ceil_div(args->m, 64);
    const double smallest_tiles = rows * (double)ck_ceil_div(args->n, 32);
    return args->m < COUNT_LIMIT && args->n < COUNT_LIMIT && args->k < COUNT_LIMIT &&
           smallest_tiles < COUNT_LIMIT;
}

ck_hopper_tensor ck_hopper_tensor_of_a(const ck_gemm_args *args, int tile_rows)
{
    return (ck_hopper_tensor){args->a, args->batch, args->m + (args->routes.tiles ? tile_rows : 0), args->k,
                              0};
}

ck_hopper_tensor ck_hopper_tensor_of_b(const ck_gemm_args *args, bool transposed)
{
    ck_matrix b = args->b;
    int64_t odd_offset = args->pairs.b_offset;
    if (2 * odd_offset == b.col_stride && args->pairs.gated) {
        b.col_stride = odd_offset;
        odd_offset = 0;
    } else if (args->pairs.gated && (transposed || odd_offset == 0)) {
        b.col_stride = 0;
    }
    return transposed
               ? (ck_hopper_tensor){b, args->batch, args->k, args->n, 0}
               : (ck_hopper_tensor){ck_matrix_transposed(b), args->batch, args->n, args->k, odd_offset};
}

ck_hopper_columns ck_hopper_columns_of(ck_hopper_tensor tensor)
{
    const ck_matrix *rows = &tensor.matrix;
    return (ck_hopper_columns){rows->data, rows->batch_stride, rows->row_stride * (tensor.odd_offset ? 1 : 2),
                               tensor.odd_offset ? tensor.odd_offset : rows->row_stride, rows->dtype};
}

/* Gives the strides that are never applied values that TMA accepts. */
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
           matrix->batch_stride > 0 && tensor.odd_offset >= 0 &&
           ck_dtype_bytes(matrix->dtype, tensor.odd_offset) % MAP_ALIGNMENT == 0 &&
           ck_dtype_bytes(matrix->dtype, ck_max(ck_max(matrix->row_stride, matrix->batch_stride),
                                                tensor.odd_offset)) < MAP_STRIDE_LIMIT;
}

ck_gemm_args ck_hopper_along_k(ck_launcher *launcher, const ck_gemm_args *args)
{
    ck_gemm_args readable = *args;
    if (!ck_hopper_can_map(ck_hopper_tensor_of_a(args, 0)))
        ck_repack_a(launcher, &readable);
    if (!ck_hopper_can_map(ck_hopper_tensor_of_b(args, false)))
        ck_repack_b(launcher, &readable);
    return readable;
}

double ck_hopper_repack_seconds(const ck_gpu *gpu, const ck_gemm_args *args)
{
    const bool a = !ck_hopper_can_map(ck_hopper_tensor_of_a(args, 0)),
               b = !ck_hopper_can_map(ck_hopper_tensor_of_b(args, false));
    if (!ck_hopper_can_count(args) || !ck_hopper_can_store(args) || (b && ck_gemm_is_fused(args)))
        return INFINITY;
    return (a ? ck_repack_seconds(gpu, ck_repack_bytes(args, &args->a, args->m)) : 0) +
           (b ? ck_repack_seconds(gpu, ck_repack_bytes(args, &args->b, args->n)) : 0);
}

static void map_tensor(ck_launcher *launcher, ck_tensor_map *map, ck_hopper_tensor tensor, int box_rows,
                       bool to_tf32)
{
    tensor = normalized(tensor);
    const int size = ck_dtype_bytes(tensor.matrix.dtype, 1);
    ck_tensor_map_spec spec = {
        .data = tensor.matrix.data,
        .element_bytes = size,
        .rank = 3,
        .swizzle_bytes = CK_HOPPER_ROW_BYTES,
        .lengths = {tensor.inner, tensor.outer, tensor.batch},
        .stride_bytes = {size, size * tensor.matrix.row_stride, size * tensor.matrix.batch_stride},
        .box = {CK_HOPPER_ROW_BYTES / size, box_rows, 1},
        /* It helps long reads from memory, but costs L2 a fifth of its rate where rows straddle lines. */
        .reads_ahead = ck_rows_are_aligned(&tensor.matrix, CK_HOPPER_ROW_BYTES),
        .rounds_to_tf32 = to_tf32,
    };
    if (tensor.odd_offset) {
        spec.rank = 4;
        memcpy(spec.lengths + 1, (int64_t[]){2, tensor.outer / 2, tensor.batch}, 3 * sizeof *spec.lengths);
        memmove(spec.stride_bytes + 2, spec.stride_bytes + 1, 2 * sizeof *spec.stride_bytes);
        spec.stride_bytes[1] = size * tensor.odd_offset;
        memcpy(spec.box + 1, (int32_t[]){2, box_rows / 2, 1}, 3 * sizeof *spec.box);
    }
    launcher->tensor_map(launcher, map, &spec);
}

void ck_hopper_map_operand(ck_launcher *launcher, ck_hopper_operand *operand, ck_hopper_tensor tensor,
                           int tile)
{
    const int box_rows = (operand->transposed ? 64 : tile) / (operand->shared ? 2 : 1);
    const bool to_tf32 = tensor.matrix.dtype == CK_F32;
    operand->length = operand->transposed ? tensor.inner : tensor.outer;
    operand->interleaved = tensor.odd_offset != 0;
    operand->batched = tensor.matrix.batch_stride != 0;
    if (operand->transposed || operand->length >= box_rows)
        map_tensor(launcher, &operand->map, tensor, box_rows, to_tf32);
    if (!operand->transposed && operand->length % box_rows != 0)
        map_tensor(launcher, &operand->edge_map, tensor, operand->length % box_rows, to_tf32);
}

/* ---- Images ---- */

static ck_tensor_map_spec spec_of_image(const ck_gemm_args *args, const ck_im2col *im2col)
{
    const int size = ck_dtype_bytes(args->a.dtype, 1);
    ck_tensor_map_spec spec = {
        .data = (char *)args->a.data + size * im2col->offset,
        .element_bytes = size,
        .rank = 4,
        .swizzle_bytes = CK_HOPPER_ROW_BYTES,
        .lengths = {im2col->channels, im2col->axes[0].length, im2col->axes[1].length, im2col->images},
        .stride_bytes = {size, size * im2col->axes[0].stride, size * im2col->axes[1].stride,
                         size * im2col->image_stride},
        .box = {CK_HOPPER_ROW_BYTES / size},
        .rounds_to_tf32 = args->a.dtype == CK_F32,
        .im2col = true,
    };
    for (int i = 0; i < 2; i++) {
        const ck_im2col_axis *axis = &im2col->axes[i];
        spec.lower[i] = (int32_t)axis->first;
        spec.upper[i] = (int32_t)(axis->first + (axis->outputs - 1) * axis->step + 1 - axis->length);
        spec.steps[i] = (int32_t)axis->step;
    }
    for (int i = 2; i < spec.rank; i++)
        if (spec.lengths[i] == 1)
            spec.stride_bytes[i] = spec.stride_bytes[i - 1];
    return spec;
}

static bool is_corner(int64_t corner)
{
    return corner >= -IM2COL_CORNER_LIMIT && corner < IM2COL_CORNER_LIMIT;
}

static bool is_stride(const ck_gemm_args *args, int64_t stride)
{
    return stride >= 0 && stride < MAP_STRIDE_LIMIT / 8 &&
           ck_dtype_bytes(args->a.dtype, stride) % MAP_ALIGNMENT == 0;
}

/* A step may not reach from one tap into the next. */
bool ck_hopper_can_map_image(const ck_gemm_args *args, const ck_gemm_window *window)
{
    const ck_im2col *im2col = &window->im2col;
    const int64_t step_k = CK_HOPPER_ROW_BYTES / ck_dtype_bytes(args->a.dtype, 1);
    if (!window->is_im2col || !window->in_chunks || args->batch > 1 || im2col->first_row >= COUNT_LIMIT ||
        (args->k != im2col->channels && (im2col->channels % step_k != 0 || args->k % step_k != 0)) ||
        im2col->axes[0].stride < im2col->channels || !is_stride(args, im2col->image_stride) ||
        !is_stride(args, ck_max(im2col->offset, -im2col->offset)))
        return false;
    double bytes = (double)ck_dtype_bytes(args->a.dtype, im2col->channels) * (double)im2col->images;
    for (const ck_im2col_axis *axis = im2col->axes; axis < im2col->axes + 2; axis++) {
        if (!is_stride(args, axis->stride) || axis->length >= COUNT_LIMIT || axis->step > IM2COL_MOST_STEP ||
            (axis->taps - 1) * axis->dilation >= IM2COL_TAP_LIMIT || !is_corner(axis->first) ||
            !is_corner(axis->first + (axis->outputs - 1) * axis->step + 1 - axis->length))
            return false;
        bytes *= (double)axis->length;
    }
    return bytes >= IM2COL_LEAST_BYTES && (im2col->images == 1 || im2col->image_stride > 0);
}

void ck_hopper_map_image(ck_launcher *launcher, ck_hopper_dense_args *launch, const ck_gemm_args *args,
                         const ck_im2col *im2col, int tile)
{
    ck_tensor_map_spec spec = spec_of_image(args, im2col);
    const int box_rows = tile / (launch->a.shared ? 2 : 1);
    const uint32_t steps = ck_ceil_div(im2col->channels, spec.box[0]);
    launch->a.length = args->m;
    launch->image = (ck_hopper_image){steps, im2col->first_row, .per_tap = ck_magic32_make(steps)};
    for (int i = 0; i < 2; i++) {
        const ck_im2col_axis *axis = &im2col->axes[i];
        launch->image.axes[i] = (ck_hopper_image_axis){axis->outputs,
                                                       axis->taps,
                                                       axis->first,
                                                       axis->step,
                                                       axis->dilation,
                                                       ck_magic32_make(axis->outputs),
                                                       ck_magic32_make(axis->taps)};
    }
    spec.box[1] = box_rows;
    if (args->m >= box_rows)
        launcher->tensor_map(launcher, &launch->a.map, &spec);
    spec.box[1] = args->m % box_rows;
    if (spec.box[1] != 0)
        launcher->tensor_map(launcher, &launch->a.edge_map, &spec);
}

/* ---- D ---- */

static bool is_usual(const ck_matrix *operand)
{
    const ck_dtype type = operand->dtype;
    return type == CK_NONE || ((type == CK_F32 || type == CK_F16 || type == CK_BF16) &&
                               (operand->col_stride == 0 || operand->col_stride == 1));
}

ck_hopper_store ck_hopper_store_of(const ck_gemm_args *args)
{
    const ck_epilogue_args *e = &args->epilogue;
    if (ck_gemm_is_fused(args))
        return CK_HOPPER_STORE_PIECES;
    /* A box would reach into the next expert's rows. */
    if (args->routes.tiles || !(is_usual(&e->d) || e->d.dtype == CK_I32) || !is_usual(&e->c) ||
        !is_usual(&e->bias) || !is_usual(&e->scale_a) || !is_usual(&e->scale_b) || e->tensor_a.values ||
        (e->d.dtype == CK_I32 && e->c.dtype))
        return CK_HOPPER_STORE_GENERAL;
    /* Only whole pieces of 16 bytes are left to TMA. */
    if (ck_dtype_bytes(e->d.dtype, args->n) % MAP_ALIGNMENT == 0 &&
        ck_hopper_can_map((ck_hopper_tensor){e->d, args->batch, args->m, args->n, 0}))
        return CK_HOPPER_STORE_BOXES;
    return ck_dtype_bits(e->d.dtype) == 32 ? CK_HOPPER_STORE_GENERAL : CK_HOPPER_STORE_ROWWISE;
}

static bool has_column_bias(const ck_gemm_args *args)
{
    return args->epilogue.bias.dtype && (args->epilogue.bias.row_stride == 0 || args->m == 1);
}

/* Whether the epilogue reads more than a bias that is the same in every row. */
static bool has_operands(const ck_gemm_args *args)
{
    const ck_epilogue_args *e = &args->epilogue;
    return e->c.dtype || e->scale_a.dtype || e->scale_b.dtype || (e->bias.dtype && !has_column_bias(args));
}

static bool has_residual(const ck_gemm_args *args, ck_hopper_store store)
{
    ck_gemm_args others = *args;
    const ck_matrix *c = &args->epilogue.c;
    others.epilogue.c.dtype = CK_NONE;
    return store == CK_HOPPER_STORE_BOXES && (c->dtype == CK_F16 || c->dtype == CK_BF16) &&
           args->n % 8 == 0 && ck_rows_are_aligned(c, MAP_ALIGNMENT) && !has_operands(&others);
}

ck_hopper_store ck_hopper_store_of_runs(const ck_gemm_args *args)
{
    const ck_hopper_store store = ck_hopper_store_of(args);
    return store != CK_HOPPER_STORE_ROWWISE && (!has_operands(args) || has_residual(args, store))
               ? store
               : CK_HOPPER_STORE_GENERAL;
}

bool ck_hopper_can_store(const ck_gemm_args *args)
{
    const ck_epilogue_args *e = &args->epilogue;
    const ck_dtype bias = e->bias.dtype;
    return !ck_gemm_is_fused(args) ||
           (ck_dtype_bits(e->d.dtype) == 16 && ck_rows_are_aligned(&e->d, MAP_ALIGNMENT) &&
            args->n % (args->pairs.gated ? 16 : 8) == 0 && !has_operands(args) && !e->tensor_a.values &&
            (!bias || bias == CK_F32 || ck_dtype_bits(bias) == 16));
}

ck_hopper_output ck_hopper_output_of(const ck_gemm_args *parts, ck_hopper_store store)
{
    ck_hopper_output output = {.n = parts->n,
                               .store = store,
                               .has_operands = has_operands(parts),
                               .has_residual = has_residual(parts, store),
                               .epilogue = parts->epilogue,
                               .row_offsets = parts->routes.row_offsets,
                               .gated = parts->pairs.gated,
                               .gate = parts->pairs.gate};
    if (store != CK_HOPPER_STORE_GENERAL && has_column_bias(parts)) {
        const ck_matrix *bias = &parts->epilogue.bias;
        output.column_bias =
            (ck_hopper_columns){bias->data, bias->batch_stride, bias->col_stride * (output.gated ? 1 : 2),
                                output.gated ? parts->pairs.bias_offset : bias->col_stride, bias->dtype};
        output.epilogue.bias.dtype = CK_NONE;
    }
    return output;
}

void ck_hopper_map_output(ck_launcher *launcher, ck_hopper_output *output, int64_t batch, int64_t m)
{
    if (output->store == CK_HOPPER_STORE_BOXES)
        map_tensor(launcher, &output->map, (ck_hopper_tensor){output->epilogue.d, batch, m, output->n, 0},
                   CK_HOPPER_STORE_ROWS, false);
    else if (!is_usual(&output->epilogue.d) && output->epilogue.d.dtype != CK_I32)
        ck_price_items(launcher, (double)(batch * ck_round_up(m, 64) * ck_round_up(output->n, 64)), 0,
                       UNUSUAL_CLOCKS);
}

double ck_hopper_a_bytes(const ck_gemm_args *args)
{
    return (double)(args->a.batch_stride ? args->batch : 1) * (double)args->m *
           (double)ck_dtype_bytes(args->a.dtype, args->k);
}

double ck_hopper_b_bytes(const ck_gemm_args *args)
{
    const double matrices = args->routes.tiles ? ck_usual_routed_tiles(args, args->m) : (double)args->batch;
    return (args->b.batch_stride ? matrices : 1) * (double)args->n *
           (double)ck_dtype_bytes(args->b.dtype, args->k);
}

double ck_hopper_d_elements(const ck_gemm_args *args)
{
    return (double)(args->routes.tiles ? 1 : args->batch) * (double)args->m * (double)args->n /
           (args->pairs.gated ? 2 : 1);
}

double ck_hopper_store_clocks(const ck_gemm_args *args, bool transposed)
{
    const ck_hopper_store store = ck_hopper_store_of(args);
    if (store == CK_HOPPER_STORE_GENERAL)
        return GENERAL_CLOCKS;
    const double bytes = ck_dtype_bytes(args->epilogue.d.dtype, store == CK_HOPPER_STORE_BOXES    ? 1
                                                                : store == CK_HOPPER_STORE_PIECES ? 2
                                                                                                  : 3);
    return bytes * STORE_BYTE_CLOCKS +
           (transposed && bytes > 2 && store != CK_HOPPER_STORE_PIECES ? TRANSPOSE_CLOCKS : 0) +
           (has_column_bias(args) ? BIAS_CLOCKS : 0) +
           (args->epilogue.activation > CK_ACT_RELU ? ACTIVATION_CLOCKS : 0) +
           (has_residual(args, store) ? RESIDUAL_CLOCKS
            : has_operands(args)      ? OPERAND_CLOCKS
                                      : 0);
}
