ACLOCAL_AMFLAGS = -I m4

# Plugins and examples see the public headers only.
public_cppflags = -D_GNU_SOURCE -I$(srcdir)/core/include
AM_CPPFLAGS = $(public_cppflags) -I$(srcdir)/core -I$(srcdir) $(CJSON_CFLAGS) $(TEXT_CFLAGS)
# Thread-locals lie at a fixed offset. Otherwise each use is a call that may allocate, and
# LeakSanitizer, which guesses where that memory ends, crashes now and then.
AM_CFLAGS = -std=gnu11 -pthread -fvisibility=hidden -ftls-model=initial-exec \
	-Wall -Wextra -Wshadow -Wmissing-prototypes -Wno-missing-field-initializers

# The tools and tests link the internals, so that nothing is public just for them.
noinst_LTLIBRARIES = libinternal.la
libinternal_la_SOURCES =
libinternal_la_LIBADD = -lprotobuf-nanopb $(CJSON_LIBS) $(TEXT_LIBS) -lm

lib_LTLIBRARIES = libtroupe.la
libtroupe_la_SOURCES =
libtroupe_la_LIBADD = libinternal.la
libtroupe_la_LDFLAGS = -version-info 0:0:0 -Wl,--exclude-libs,libprotobuf-nanopb.a \
	$(PACKED_RELOCATIONS)

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = troupe.pc troupe-static.pc

pkginclude_HEADERS =
pkglib_LTLIBRARIES =
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
EXTRA_PROGRAMS =
EXTRA_DIST = $(srcdir)/*.md dev docs pyproject.toml setup.py MANIFEST.in .clang-format .clang-tidy \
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
include cmake/module.am
include python/module.am
include tools/module.am
include examples/module.am
include tests/module.am

# The static library is one object, whose only global names are the API's. The CPU plugin is in it
# under the name that actors/run/engine.c looks for. Nothing is compiled again for it.
lib_LIBRARIES = libtroupe-static.a
libtroupe_static_a_SOURCES =
libtroupe_static_a_LIBADD = troupe-static.o
noinst_LTLIBRARIES += libcpu.la
libcpu_la_SOURCES =
libcpu_la_LIBADD = $(plugins_cpu_troupe_cpu_la_OBJECTS) $(plugins_cpu_troupe_cpu_la_LIBADD)
libcpu_la_DEPENDENCIES = plugins/cpu/troupe-cpu.la
builtin-cpu.o: libcpu.la
	$(AM_V_GEN)$(LD) -r --whole-archive .libs/libcpu.a -o $@ && \
		$(OBJCOPY) --localize-hidden --redefine-sym trp_plugin_query=trp_builtin_cpu $@
troupe-static.o: builtin-cpu.o libinternal.la
	$(AM_V_GEN)$(LD) -r builtin-cpu.o --whole-archive .libs/libinternal.a -o $@ && \
		$(OBJCOPY) --localize-hidden $@
