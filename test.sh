#!/usr/bin/env bash
# Installs what the tests need on Debian, then runs them. Everything that it makes is under .test/.
#
#   ./test.sh                           all stages
#   ./test.sh lint|unit|system|threads  one stage; the last two pass arguments to pytest, as in `system -k gemma`
#   ./test.sh real                      real weights against transformers; not among "all", as it downloads 11 GB
set -euo pipefail
cd -P "$(dirname "$0")"
work=$PWD/.test
jobs=$(nproc)
clang=(-DCMAKE_C_COMPILER=clang-19 -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld) # it links the sanitizers far faster

stage() { printf '\n== %s (%d s in)\n' "$1" "$SECONDS"; }

install_packages() {
  local package missing=() sudo=()
  while read -r package _; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *' installed' ]] || missing+=("$package")
  done < <(grep -hv '^#' packaging/packages.txt tests/packages.txt)
  ((${#missing[@]})) || return 0
  stage "Installing ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

install_python() {
  cmp -s tests/requirements.txt "$work/venv/requirements.txt" && return
  stage "Installing the Python tools"
  PATH=${PATH#*:} python3 -m venv "$work/venv"
  "$work/venv/bin/pip" install -q --disable-pip-version-check --no-compile -r tests/requirements.txt
  cp tests/requirements.txt "$work/venv/"
}

# Runs the named functions at once, since each leaves a core idle at times, and fails if any of them does.
together() {
  local task started=() status=0
  for task; do
    { trap exit INT; "$task"; } & # or Ctrl-C would leave it running
    started+=($!)
  done
  for task in "${started[@]}"; do
    wait "$task" || status=$?
  done
  return "$status"
}

configure() {
  cmake -S . -B "$work/$1" -G Ninja -DWYRM_TESTS=ON -DWYRM_WERROR=ON "${@:2}" >/dev/null
}

build_release() {
  configure release
  ninja -C "$work/release" -j "$jobs" --quiet
}

build_sanitized() {
  configure sanitized "${clang[@]}" -DWYRM_SANITIZE=address,undefined
  ninja -C "$work/sanitized" -j "$jobs" --quiet
}

build_threads() {
  configure threads "${clang[@]}" -DWYRM_SANITIZE=thread -DWYRM_HEXAGON=OFF
  ninja -C "$work/threads" -j "$jobs" --quiet wyrm wyrm_gated held_clock check_scheduler server_android
}

# Between them, the two builds put every source through both gcc and clang with warnings as errors.
build() {
  stage "Building"
  together install_python build_release build_sanitized
}

sources() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

lint_style_and_scripts() {
  sources '*.c' '*.h' '*.cl' | xargs -0 clang-format-19 --dry-run -Werror
  sources '*.sh' .ci/run | xargs -0 shellcheck
  ruff check -q .
  ruff format -q --check .
  sources '*.py' ':!tests' | MYPYPATH=tools xargs -0 mypy --no-error-summary
}

lint_c() {
  configure release
  run-clang-tidy-19 -p "$work/release" -j "$jobs" -quiet "^$PWD/(src|tests|examples|bench|packaging)/" >"$work/tidy.log" 2>&1 ||
    { grep -A3 'error:' "$work/tidy.log"; return 1; }
}

lint() {
  stage "Linting"
  together lint_style_and_scripts lint_c
}

unit() {
  stage "Unit tests, under ASan and UBSan"
  ctest --test-dir "$work/sanitized" -j "$jobs" --output-on-failure
}

system() {
  stage "Tests of the executable and the kernels"
  WYRM_BUILD=$work/release WYRM_SANITIZED_BUILD=$work/sanitized OPENBLAS_NUM_THREADS=1 pytest -q -n "$jobs" --dist worksteal "$@"
}

threads() {
  stage "The server, the scheduler and the cache, under ThreadSanitizer"
  build_threads
  WYRM_BUILD=$work/threads TSAN_OPTIONS=halt_on_error=1 OPENBLAS_NUM_THREADS=1 pytest -q -n "$jobs" --dist worksteal \
    -k 'not gpu and not full_disk' "$@" tests/embed/test_routes.py \
    tests/server/test_{soak,lifetime,api,access}.py tests/server/test_models.py::test_a_pull_stops_when_its_client_leaves_and_then_resumes \
    tests/cache/test_{scheduler,disk,forgetting}.py
}

real() {
  stage "Real models from the hub"
  configure release
  ninja -C "$work/release" -j "$jobs" --quiet wyrm text_driver
  WYRM_BUILD=$work/release pytest -q -s "$@" tests/real/check_*.py
}

install_packages
PATH=$work/venv/bin:$PATH
# With relative paths, the test that builds a clone finds its objects here. The depend mode preprocesses only once.
export CMAKE_C_COMPILER_LAUNCHER=ccache CCACHE_DIR=${CCACHE_DIR:-$work/ccache} CCACHE_BASEDIR=$PWD CCACHE_DEPEND=1
case ${1:-all} in
  all) build; lint; unit; together system build_threads; threads ;;
  lint) install_python; lint ;;
  unit) build; unit ;;
  system) build; system "${@:2}" ;;
  threads) install_python; threads "${@:2}" ;;
  real) install_python; real "${@:2}" ;;
  *) echo "usage: ./test.sh [lint | unit | system|threads|real [PYTEST ARGUMENTS]]" >&2; exit 2 ;;
esac
