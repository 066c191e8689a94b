#!/usr/bin/env bash
# Installs the Python package into clean environments outside the checkout: from the wheel that
# ./dev package made of the source archive, and from a git URL. Runs the README's example in each,
# and the Ray Serve example in the first.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
ln -s "$root/examples" .
# shellcheck disable=SC2016
sed -n '/^```python$/,/^```$/{/^```/!p}' "$root/README.md" >readme.py

# install_and_try NAME WHAT
install_and_try() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check "$2"
    [[ $("$1/bin/python" readme.py) == "That is a 7." ]]
    "$1/bin/troupe" devices | grep "$scratch/$1/.*/troupe-cpu.so"
    "$1/bin/troupe" bench examples/digits.onnx --seconds 0.002 --trace trace.json >/dev/null
    "$1/bin/troupe-trace" summary trace.json >/dev/null
    "$1/bin/pip" show --verbose troupe-runtime | grep Apache-2.0 ||
        grep Apache-2.0 "$1"/lib/*/site-packages/troupe_runtime-*/METADATA
}

install_and_try wheel "$root"/dist/troupe_runtime-*-abi3-manylinux*.whl
# The wheel brings every library that a bare system lacks.
if ldd wheel/lib/*/site-packages/troupe/{*.so,bin/*} | grep cjson | grep -v "$scratch"; then
    exit 1
fi
grep --quiet "Dave Gamble" wheel/lib/*/site-packages/troupe/licenses/libcjson-dev.txt
install_and_try git "git+file://$root"

wheel/bin/pip install --quiet --disable-pip-version-check --no-compile 'ray[serve]==2.61.0'
timeout 300 wheel/bin/python "$root/tests/project/ray_cluster.py"
