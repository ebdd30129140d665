/*
 * The order of top_k and search, on every back end.
 *
 *   key    an unsigned integer that orders as its value does, with NaN on top and the two zeros equal
 *   tag    an index, made so that the lower is the greater. Its last bit is the sign of a zero
 *   entry  a key and a tag. The greater entry is the better, and no two of a row are equal
 */
#ifndef CK_TILE_RANKING_H
#define CK_TILE_RANKING_H

#include "kernels/tile/number.h"
#include "kernels/tile/operation.h"

/* All zeros stand for no element, and rank below every one. */
typedef struct ck_entry {
    uint64_t key;
    uint32_t tag;
} ck_entry;

CK_INLINE bool ck_entry_beats(ck_entry a, ck_entry b)
{
    return a.key > b.key || (a.key == b.key && a.tag > b.tag);
}

CK_INLINE uint32_t ck_tag_of(uint32_t index, bool negative_zero)
{
    return ~index << 1 | (uint32_t)negative_zero;
}

CK_INLINE int32_t ck_tag_index(uint32_t tag)
{
    return (int32_t)(~tag >> 1);
}

CK_INLINE ck_entry ck_entry_of(double value, uint32_t index)
{
    const uint64_t sign = UINT64_C(1) << 63, bits = ck_f64_bits(value);
    const ck_entry entry = {ck_is_nan_f64(value) ? UINT64_MAX
                            : bits > sign        ? ~bits
                                                 : bits | sign,
                            ck_tag_of(index, bits == sign)};
    return entry;
}

CK_INLINE double ck_entry_value(ck_entry entry)
{
    const uint64_t sign = UINT64_C(1) << 63;
    return ck_f64_from_bits(entry.tag & 1 ? sign : entry.key >= sign ? entry.key - sign : ~entry.key);
}

/* Writes one of the best. Within one type it keeps its value, though a cast to E5M2 saturates infinities. */
CK_INLINE void ck_store_entry(ck_dtype source, const ck_view *values, int64_t at, ck_entry entry)
{
    const double value = ck_entry_value(entry);
    if (source == CK_F8E5M2 && values->dtype == source && (value > 57344 || value < -57344))
        ((uint8_t *)values->data)[at] = value > 0 ? 0x7C : 0xFC;
    else
        ck_store_f64(values->dtype, values->data, at, value);
}

/* A GPU ranks these by keys of 32 bits, at the speed of its memory. */
CK_INLINE bool ck_has_narrow_keys(ck_dtype type)
{
    return type == CK_F32 || type == CK_I32 || type == CK_F16 || type == CK_BF16;
}

/* Some queries against some of the base. A search is a product and then a top_k for each such panel. */
typedef struct ck_search_panel {
    int64_t first_query, queries, first_vector, vectors;
} ck_search_panel;

/* Host code only, from here on. */

/* What a search ranks its scores in. */
ck_dtype ck_search_score_type(const ck_search *search);

/* The largest panel, from the origin, whose scores fit so many bytes. Like the rest, it has even sizes. */
ck_search_panel ck_search_first_panel(const ck_search *search, int64_t most_queries, int64_t bytes);

/* Along the base first. False after the last. */
bool ck_search_next_panel(const ck_search *search, const ck_search_panel *first, ck_search_panel *panel);

/* Of a panel's scores, whose rows are aligned for the widest accesses. */
int64_t ck_search_score_bytes(const ck_search *search, const ck_search_panel *panel);

/*
 * The product that puts a panel's scores in `memory`, and the top_k that ranks them as if the panel were all
 * of the base. Its carry is still the search's own: the back end moves it on to the panel's first query.
 */
void ck_search_steps(const ck_search *search, const ck_search_panel *panel, void *memory, ck_product *product,
                     ck_top_k *top_k);

#endif
