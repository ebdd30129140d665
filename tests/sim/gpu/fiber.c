#include "tests/sim/gpu/fiber.h"

#include <stdint.h>

enum {
    SAVED_REGISTERS = 6
};

__asm__(".pushsection .text\n"
        ".globl sim_fiber_switch\n"
        ".hidden sim_fiber_switch\n"
        ".type sim_fiber_switch, @function\n"
        "sim_fiber_switch:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov (%rsi), %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    ret\n"
        ".size sim_fiber_switch, . - sim_fiber_switch\n"
        ".popsection\n");

void sim_fiber_init(sim_fiber *fiber, void *stack_top, void (*start)(void))
{
    uintptr_t *words = stack_top;
    *--words = 0; /* the return address of `start`, where a debugger stops unwinding */
    *--words = (uintptr_t)start;
    fiber->stack_pointer = words - SAVED_REGISTERS;
}
