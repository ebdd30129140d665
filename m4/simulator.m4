# CK_SIMULATOR
# Decides for which AMD targets the GPU simulator is built, and finds the tools that check the AMD images.
AC_DEFUN([CK_SIMULATOR], [
AC_ARG_ENABLE([simulator], [AS_HELP_STRING([--disable-simulator], [do not test the GPU path on the simulator])])
AC_ARG_WITH([simulator-targets], [AS_HELP_STRING([--with-simulator-targets=LIST],
    [simulate these of gfx90a, gfx942, gfx950, gfx1100 and gfx1201 (default: all but gfx90a)])],
    [], [with_simulator_targets=gfx942,gfx950,gfx1100,gfx1201])
AC_ARG_VAR([SIMCXX], [clang++ that compiles the kernels for the simulator])

SIM_TARGETS=
AS_IF([test "$enable_simulator" = no], [ck_simulator_summary="no (not asked for)"],
    [test "$host_cpu" != x86_64], [ck_simulator_summary="no (needs x86-64)"],
    [_CK_SIMULATOR_TARGETS])
AC_SUBST([SIM_TARGETS])
SIM_TESTS=
for ck_target in $SIM_TARGETS; do
    SIM_TESTS="$SIM_TESTS simulated/$ck_target.test"
done
AC_SUBST([SIM_TESTS])
AM_CONDITIONAL([HAVE_SIMULATOR], [test -n "$SIM_TARGETS"])

AC_CHECK_PROGS([LLVM_OBJDUMP], [`seq -f llvm-objdump-%g 30 -1 19`])
AC_CHECK_PROGS([LLVM_READELF], [`seq -f llvm-readelf-%g 30 -1 19`])
])

AC_DEFUN([_CK_SIMULATOR_TARGETS], [
AC_CHECK_PROGS([SIMCXX], [`seq -f clang++-%g 30 -1 19`])
AS_IF([test -z "$SIMCXX"], [ck_simulator_summary="no (needs clang 19 or newer; Debian: clang-22)"], [
    for ck_target in `echo "$with_simulator_targets" | tr , ' '`; do
        AS_CASE([$ck_target],
            [gfx90a|gfx942|gfx950|gfx1100|gfx1201], [SIM_TARGETS="${SIM_TARGETS:+$SIM_TARGETS }$ck_target"],
            [AC_MSG_ERROR([cannot simulate $ck_target; --help lists the targets])])
    done
    ck_simulator_summary="$SIM_TARGETS ($SIMCXX)"
])
])
