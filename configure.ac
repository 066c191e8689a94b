AC_INIT([troupe], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_CANONICAL_HOST
LT_INIT([disable-static dlopen])

AC_SEARCH_LIBS([dlopen], [dl])
AC_CHECK_HEADER([pb_decode.h], [], [AC_MSG_ERROR([nanopb is missing (Debian: libnanopb-dev)])])
AC_CHECK_HEADER([dlpack/dlpack.h], [], [AC_MSG_ERROR([DLPack is missing (Debian: libdlpack-dev)])])
AC_CHECK_HEADER([xxhash.h], [], [AC_MSG_ERROR([xxHash is missing (Debian: libxxhash-dev)])])
PKG_CHECK_MODULES([CJSON], [libcjson])
PKG_CHECK_MODULES([TEXT], [libpcre2-8 libutf8proc])
PKG_CHECK_MODULES([CRITERION], [criterion], [have_criterion=yes], [have_criterion=no])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])
PKG_CHECK_MODULES([VULKAN], [vulkan >= 1.2],
    [AC_CHECK_HEADER([glslang/Public/resource_limits_c.h], [have_vulkan=yes], [have_vulkan=no])],
    [have_vulkan=no])
AS_IF([test "$have_vulkan" = no],
    [AC_MSG_NOTICE([the Vulkan plugin is left out (Debian: libvulkan-dev glslang-dev g++)])])
AM_CONDITIONAL([HAVE_VULKAN], [test "$have_vulkan" = yes])
PKG_CHECK_MODULES([LIBEVENT], [libevent >= 2.1], [have_libevent=yes], [have_libevent=no])
AM_CONDITIONAL([HAVE_LIBEVENT], [test "$have_libevent" = yes])
AC_ARG_VAR([PYTHON], [the Python for which to build the package in python/])
AC_PATH_PROG([PYTHON], [python3], [false])
PYTHON_CPPFLAGS=`"$PYTHON" "$srcdir/python/include_flags.py" 2>/dev/null`
AC_SUBST([PYTHON_CPPFLAGS])
AM_CONDITIONAL([HAVE_PYTHON], [test -n "$PYTHON_CPPFLAGS"])
AC_ARG_VAR([DAGRE_JS], [the full path of dagre.min.js, which lays out the viewer's graphs])
: "${DAGRE_JS:=/usr/share/nodejs/dagre/dist/dagre.min.js}"
AS_IF([test ! -f "$DAGRE_JS"],
    [AC_MSG_NOTICE([the viewer's graphs are left out (Debian: node-dagre-layout)])])
AM_CONDITIONAL([HAVE_DAGRE], [test -f "$DAGRE_JS"])
AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])

# Packed, the relocations of our tables take 70 KB less. Loading them needs glibc 2.36.
AC_MSG_CHECKING([whether relocations can be packed])
given_ldflags=$LDFLAGS
LDFLAGS="$LDFLAGS -Wl,--fatal-warnings,-z,pack-relative-relocs"
AC_LINK_IFELSE(
    [AC_LANG_PROGRAM([[#include <features.h>]], [[_Static_assert(__GLIBC_PREREQ(2, 36), "");]])],
    [AC_MSG_RESULT([yes]); AC_SUBST([PACKED_RELOCATIONS], [-Wl,-z,pack-relative-relocs])],
    [AC_MSG_RESULT([no])])
LDFLAGS=$given_ldflags

AC_SUBST([STATIC_LIBS], ["-lprotobuf-nanopb $CJSON_LIBS $TEXT_LIBS -lm -pthread $LIBS"])
AC_CHECK_TOOL([OBJCOPY], [objcopy], [objcopy])

AC_CONFIG_FILES([Makefile troupe.pc troupe-static.pc])
AC_OUTPUT
