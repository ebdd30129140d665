/* Fibers for x86-64. swapcontext makes a system call for each switch, and a matrix instruction takes 64. */
#ifndef CK_SIM_FIBER_H
#define CK_SIM_FIBER_H

typedef struct sim_fiber {
    void *stack_pointer;
} sim_fiber;

/* `stack_top` is aligned to 16 bytes. `start` may not return. */
void sim_fiber_init(sim_fiber *fiber, void *stack_top, void (*start)(void));
void sim_fiber_switch(sim_fiber *from, const sim_fiber *to);

#endif
