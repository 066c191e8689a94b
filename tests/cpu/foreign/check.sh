#!/usr/bin/env bash
# Runs the CPU plugin's tests as other processors would. From the top folder, after a build:
#
#     tests/cpu/foreign/check.sh [neon] [baseline] [wide]
#
# neon      the arm64 build, under qemu
# baseline  the plugin in build/, under qemu as a processor without AVX
# wide      the logic of 16 lanes and of the paired product, on portable vectors
set -euo pipefail
shopt -s globstar

readonly BUILD=${TROUPE_BUILD:-build}
readonly TESTS=(tests/cpu/*.c tests/cpu/foreign/runner.c tests/support/counting_heap.c
    core/base/heap.c core/tensor/dtype.c)
readonly PLUGIN=(plugins/cpu/**/*.c)
readonly FLAGS=(-std=gnu11 -O1 -ffp-contract=off -fno-math-errno -Wno-psabi -D_GNU_SOURCE
    -DTEST_ONE_ISA -DTRP_ISA_NAME=baseline -I. -Icore -Icore/include -Iplugins/cpu
    -Itests/cpu/foreign)

neon() {
    clang --target=aarch64-linux-gnu "${FLAGS[@]}" -DCPU_PLUGIN=NULL "${TESTS[@]}" "${PLUGIN[@]}" \
        -rdynamic -lm -o "$1"
    qemu-aarch64 -L /usr/aarch64-linux-gnu "$1"
}

baseline() {
    clang "${FLAGS[@]}" -DCPU_PLUGIN="\"$BUILD/plugins/cpu/.libs/troupe-cpu.so\"" "${TESTS[@]}" \
        -lm -o "$1"
    qemu-x86_64 -cpu Nehalem "$1"
}

wide() {
    clang "${FLAGS[@]}" -DTRP_PORTABLE_LANES=16 -DCPU_PLUGIN=NULL "${TESTS[@]}" "${PLUGIN[@]}" \
        -rdynamic -lm -o "$1"
    "$1"
}

(($#)) || set -- neon baseline wide
mkdir -p "$BUILD/foreign"
declare -A started
for target; do
    "$target" "$BUILD/foreign/$target" &>"$BUILD/foreign/$target.log" &
    started[$target]=$!
done
status=0
for target; do
    lines=1
    wait "${started[$target]}" || status=1 lines=20
    echo "$target: $(tail -n $lines "$BUILD/foreign/$target.log")"
done
exit $status
