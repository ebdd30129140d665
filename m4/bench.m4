# CK_BENCH
# The GEMM benchmark needs cuBLAS, its peer. It is looked for in the toolkit that nvcc belongs to.
AC_DEFUN([CK_BENCH], [
AC_ARG_WITH([cublas], [AS_HELP_STRING([--with-cublas=DIR],
    [the CUDA toolkit whose cuBLAS the GEMM benchmark is timed against; "no" leaves the benchmark out])])
AS_CASE([$with_cublas],
    [""|yes], [ck_toolkit=${NVCC:+`realpath "$NVCC" | sed 's,/bin/[[^/]]*$,,'`}],
    [no], [ck_toolkit=],
    [ck_toolkit=$with_cublas])

ck_bench_summary="no (needs cuBLAS and the NVIDIA images)"
have_cublas=no
AS_IF([test -n "$ck_toolkit" && test -n "$NVIDIA_TARGETS"], [
    ck_libdir=$ck_toolkit/lib64
    test -d "$ck_libdir" || ck_libdir=$ck_toolkit/lib
    CUBLAS_CFLAGS="-isystem $ck_toolkit/include"
    CUBLAS_LIBS="-L$ck_libdir -Wl,-rpath,$ck_libdir -lcublasLt -lcudart"
    ck_saved_cppflags=$CPPFLAGS ck_saved_libs=$LIBS
    CPPFLAGS="$CPPFLAGS $CUBLAS_CFLAGS" LIBS="$CUBLAS_LIBS $LIBS"
    AC_MSG_CHECKING([for cuBLAS in $ck_toolkit])
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <cublasLt.h>]], [[return !cublasLtGetVersion();]])],
        [have_cublas=yes ck_bench_summary="yes (cuBLAS in $ck_toolkit)"])
    AC_MSG_RESULT([$have_cublas])
    CPPFLAGS=$ck_saved_cppflags LIBS=$ck_saved_libs
])
AC_SUBST([CUBLAS_CFLAGS])
AC_SUBST([CUBLAS_LIBS])
AM_CONDITIONAL([HAVE_CUBLAS], [test "$have_cublas" = yes])
])
