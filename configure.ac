AC_INIT([cktile], [0.2.0])
AC_CONFIG_SRCDIR([daemon/device/backend.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make compiler warnings errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])
AC_ARG_WITH([sanitizer], [AS_HELP_STRING([--with-sanitizer=LIST], [build host code with -fsanitize=LIST])])
AC_ARG_ENABLE([fuzzers], [AS_HELP_STRING([--enable-fuzzers], [build the libFuzzer targets; needs CC=clang])])
AM_CONDITIONAL([HAVE_FUZZERS], [test "$enable_fuzzers" = yes])
AS_IF([test "$enable_fuzzers" = yes], [with_sanitizer=address,undefined,fuzzer-no-link])
AS_IF([test -n "$with_sanitizer"],
    [AC_SUBST([SANITIZE], ["-fsanitize=$with_sanitizer -fno-sanitize-recover=all -fno-omit-frame-pointer"])])

AC_CHECK_PROG([PROTOC_C], [protoc-c], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [AC_MSG_ERROR([protoc-c is missing (Debian: protobuf-c-compiler)])])
PKG_CHECK_MODULES([PROTOBUF_C], [libprotobuf-c >= 1.3])
PKG_CHECK_MODULES([UV], [libuv >= 1.44])
PKG_CHECK_MODULES([OPENBLAS], [openblas])
PKG_CHECK_MODULES([JANSSON], [jansson])
PKG_CHECK_MODULES([SYSTEMD], [libsystemd])
PKG_CHECK_MODULES([OPENSSL], [openssl >= 3])
PKG_CHECK_MODULES([INIH], [inih])
PKG_CHECK_MODULES([MICROHTTPD], [libmicrohttpd >= 0.9.71])
PKG_CHECK_MODULES([CHECK], [check], [have_check=yes], [have_check="no (Debian: check)"])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])
AC_CHECK_PROG([DOXYGEN], [doxygen], [doxygen])
AS_IF([test -n "$DOXYGEN"], [have_doxygen=yes], [have_doxygen="no (Debian: doxygen)"])
AM_CONDITIONAL([HAVE_DOXYGEN], [test -n "$DOXYGEN"])

CK_GPU
CK_SIMULATOR
CK_BENCH

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

cat <<EOF

cktile $PACKAGE_VERSION
  prefix          $prefix
  NVIDIA images   $ck_nvidia_summary
  AMD images      $ck_amd_summary
  C API manual    $have_doxygen
  test suites     $have_check
  GPU simulator   $ck_simulator_summary
  GPU benchmark   $ck_bench_summary

EOF
