ACLOCAL_AMFLAGS = -I m4

# Sources name headers from the root of the tree, as in "kernels/tile/descriptor.h".
AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) -I$(top_srcdir)/client/include $(PROTOBUF_C_CFLAGS) $(UV_CFLAGS) \
	$(OPENBLAS_CFLAGS) $(JANSSON_CFLAGS) $(SYSTEMD_CFLAGS) $(OPENSSL_CFLAGS) $(INIH_CFLAGS) \
	$(MICROHTTPD_CFLAGS) $(CHECK_CFLAGS) $(HIP_CFLAGS)
# Conversions are defined to the bit, so the compiler may not fuse a product with a sum.
AM_CFLAGS = -std=c11 -pthread -ffp-contract=off -fvisibility=hidden -Wall -Wextra -Wshadow -Wstrict-prototypes \
	-Wmissing-prototypes $(WERROR) $(SANITIZE)
AM_LDFLAGS = $(SANITIZE)

bin_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
noinst_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = CONTRIBUTING.md LICENSE NEWS.md README.md bootstrap build-aux/install-packages debian docs

include common/local.am
include proto/local.am
include kernels/tile/local.am
include kernels/cpu/local.am
include kernels/gpu/local.am
include daemon/device/local.am
include daemon/local.am
include client/include/local.am
include client/lib/local.am
include client/blas/local.am
include client/cli/local.am
include client/python/local.am
include examples/local.am
include completion/local.am
include tests/local.am
