ACLOCAL_AMFLAGS = -I m4

# Plugins and examples see the public headers only.
public_cppflags = -D_GNU_SOURCE -I$(srcdir)/core/include
AM_CPPFLAGS = $(public_cppflags) -I$(srcdir)/core -I$(srcdir) $(CJSON_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread -fvisibility=hidden -Wall -Wextra -Wshadow -Wmissing-prototypes \
	-Wno-missing-field-initializers

# The tools and tests link the internals, so that nothing is public just for them.
noinst_LTLIBRARIES = libinternal.la
libinternal_la_SOURCES =
libinternal_la_LIBADD = -lprotobuf-nanopb $(CJSON_LIBS) -lm

lib_LTLIBRARIES = libtroupe.la
libtroupe_la_SOURCES =
libtroupe_la_LIBADD = libinternal.la
libtroupe_la_LDFLAGS = -version-info 0:0:0 -Wl,--exclude-libs,libprotobuf-nanopb.a

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = troupe.pc

pkginclude_HEADERS =
pkglib_LTLIBRARIES =
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
EXTRA_PROGRAMS =
EXTRA_DIST = $(srcdir)/*.md dev docs pyproject.toml .clang-format .clang-tidy \
	plugins/cpu/.clang-format
TESTS =
# configure's own clean-up stops when it takes the folder core/ for a core dump.
DISTCLEANFILES = confdefs.h

# Without these, a sanitizer's report does not fail a Criterion test.
AM_TESTS_ENVIRONMENT = export ASAN_OPTIONS=abort_on_error=1 UBSAN_OPTIONS=halt_on_error=1 \
	TSAN_OPTIONS=halt_on_error=1;
# Nothing refers to sanitizers.c, so the archive alone would not bring it in.
test_ldadd = tests/support/sanitizers.lo tests/libsupport.la libinternal.la $(CRITERION_LIBS)

include core/base/module.am
include core/trace/module.am
include core/sched/module.am
include core/symbol/module.am
include core/backend/module.am
include core/tensor/module.am
include core/graph/module.am
include core/ops/module.am
include core/import/module.am
include core/compile/module.am
include actors/module.am
include plugins/cpu/module.am
include plugins/vulkan/module.am
include python/module.am
include tools/module.am
include examples/module.am
include tests/module.am
