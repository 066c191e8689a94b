#!/usr/bin/env bash
# Runs the CPU plugin's tests as other processors would. From the top folder, after a build:
#
#     tests/cpu/foreign/check.sh [neon] [baseline] [wide]
#
# neon      the arm64 build, under qemu
# baseline  the plugin in build/, under qemu as a processor without AVX
# wide      the logic of 16 lanes, on portable vectors
set -euo pipefail
shopt -s globstar

readonly BUILD=${TROUPE_BUILD:-build}
readonly TESTS=(tests/cpu/*.c tests/cpu/foreign/runner.c tests/support/counting_heap.c
    core/base/*.c core/tensor/dtype.c tools/plugin_check/{reference,sample}.c)
readonly PLUGIN=(plugins/cpu/**/*.c)
readonly FLAGS=(-std=gnu11 -O1 -ffp-contract=off -fno-math-errno -Wno-psabi -D_GNU_SOURCE
    -DPACKAGE_VERSION='""' -DTEST_ONE_ISA -DTRP_ISA_NAME=baseline -I. -Icore -Icore/include
    -Iplugins/cpu -Itests/cpu/foreign)

# build_and_run TARGET PROGRAM
build_and_run() {
    local with_plugin=(-DCPU_PLUGIN=NULL "${PLUGIN[@]}" -rdynamic) options emulator=()
    case $1 in
    neon)
        options=(--target=aarch64-linux-gnu "${with_plugin[@]}")
        emulator=(qemu-aarch64 -L /usr/aarch64-linux-gnu)
        ;;
    baseline)
        options=(-DCPU_PLUGIN="\"$BUILD/plugins/cpu/.libs/troupe-cpu.so\"")
        emulator=(qemu-x86_64 -cpu Nehalem)
        ;;
    wide) options=(-DTRP_PORTABLE_LANES=16 "${with_plugin[@]}") ;;
    *) echo "no such target" && return 2 ;;
    esac
    clang "${FLAGS[@]}" "${TESTS[@]}" "${options[@]}" -lm -o "$2"
    "${emulator[@]}" "$2"
}

(($#)) || set -- neon baseline wide
mkdir -p "$BUILD/foreign"
declare -A started
for target; do
    build_and_run "$target" "$BUILD/foreign/$target" &>"$BUILD/foreign/$target.log" &
    started[$target]=$!
done
status=0
for target; do
    lines=1
    wait "${started[$target]}" || status=1 lines=20
    echo "$target: $(tail -n $lines "$BUILD/foreign/$target.log")"
done
exit $status
