#!/usr/bin/env bash
# Installs what the tests need on Debian, then runs them. Everything that it makes is under .test/.
#
#   ./test.sh                   all stages
#   ./test.sh lint|unit|system  one stage; further arguments go to pytest, as in `./test.sh system -k gemma`
set -euo pipefail
cd "$(dirname "$0")"
work=$PWD/.test
jobs=$(nproc)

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
  if ! cmp -s tests/requirements.txt "$work/venv/requirements.txt"; then
    stage "Installing the Python tools"
    python3 -m venv "$work/venv"
    "$work/venv/bin/pip" install -q --disable-pip-version-check --no-compile -r tests/requirements.txt
    cp tests/requirements.txt "$work/venv/"
  fi
  PATH=$work/venv/bin:$PATH
}

configure() {
  cmake -S . -B "$work/$1" -G Ninja -DWYRM_TESTS=ON -DWYRM_WERROR=ON "${@:2}" >/dev/null
}

# Between them, the two builds put every source through both gcc and clang with warnings as errors.
build() {
  stage "Building"
  configure release
  configure sanitized -DCMAKE_C_COMPILER=clang-19 -DWYRM_SANITIZE=address,undefined
  ninja -C "$work/release" --quiet
  ninja -C "$work/sanitized" --quiet
}

sources() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

lint() {
  stage "Linting"
  sources '*.c' '*.h' '*.cl' | xargs -0 clang-format-19 --dry-run -Werror
  sources '*.sh' .ci/run | xargs -0 shellcheck
  ruff check -q .
  ruff format -q --check .
  sources '*.py' ':!tests' | MYPYPATH=tools xargs -0 mypy --no-error-summary
  configure release
  run-clang-tidy-19 -p "$work/release" -j "$jobs" -quiet "^$PWD/(src|tests|examples|bench|packaging)/" >"$work/tidy.log" 2>&1 ||
    { grep -A3 'error:' "$work/tidy.log"; return 1; }
}

unit() {
  stage "Unit tests, under ASan and UBSan"
  ctest --test-dir "$work/sanitized" -j "$jobs" --output-on-failure
}

system() {
  stage "Tests of the executable and the kernels"
  WYRM_BUILD=$work/release WYRM_SANITIZED_BUILD=$work/sanitized OPENBLAS_NUM_THREADS=1 pytest -q -n "$jobs" "$@"
}

install_packages
install_python
export CMAKE_C_COMPILER_LAUNCHER=ccache CCACHE_DIR=${CCACHE_DIR:-$work/ccache}
case ${1:-all} in
  all) build; lint; unit; system ;;
  lint) lint ;;
  unit) build; unit ;;
  system) build; system "${@:2}" ;;
  *) echo "usage: ./test.sh [lint | unit | system [PYTEST ARGUMENTS]]" >&2; exit 2 ;;
esac
