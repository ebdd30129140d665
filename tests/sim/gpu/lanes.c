/* The instructions that move words between the lanes of a wave. */
#include "tests/sim/gpu/block.h"

typedef struct exchange {
    uint32_t word;
    int source;
    uint64_t result;
} exchange;

static void meet(void *const operands[], int lanes)
{
    (void)operands;
    (void)lanes;
}

static void shuffle(void *const operands[], int lanes)
{
    for (int lane = 0; lane < lanes; lane++) {
        exchange *self = operands[lane];
        if (!self)
            continue;
        const exchange *source = operands[self->source & (lanes - 1)];
        self->result = source ? source->word : SIM_POISON * 0x01010101U;
    }
}

static void broadcast_first(void *const operands[], int lanes)
{
    const exchange *first = NULL;
    for (int lane = 0; lane < lanes; lane++) {
        exchange *self = operands[lane];
        if (!self)
            continue;
        first = first ? first : self;
        self->result = first->word;
    }
}

static void ballot(void *const operands[], int lanes)
{
    uint64_t votes = 0;
    for (int lane = 0; lane < lanes; lane++)
        if (operands[lane] && ((const exchange *)operands[lane])->word)
            votes |= UINT64_C(1) << lane;
    for (int lane = 0; lane < lanes; lane++)
        if (operands[lane])
            ((exchange *)operands[lane])->result = votes;
}

static uint64_t take_part(sim_wave_instruction *instruction, uint32_t word, int source)
{
    exchange self = {.word = word, .source = source};
    sim_wave_execute(instruction, &self);
    return self.result;
}

void sim_wave_barrier(void)
{
    take_part(meet, 0, 0);
}

uint32_t sim_shuffle(uint32_t word, int lane)
{
    return take_part(shuffle, word, lane);
}

uint32_t sim_first_lane(uint32_t word)
{
    return take_part(broadcast_first, word, 0);
}

uint64_t sim_ballot(int vote)
{
    return take_part(ballot, vote != 0, 0);
}
