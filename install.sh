#!/bin/sh
# Installs what is missing, builds wyrm, puts it on the PATH and verifies it. Safe to run again.
set -eu

TEST_MODEL=smollm2-135m
QUESTION='In one sentence, what is the capital of France?'
REPORT='wyrm doctor --report ~/wyrm-report.tar.gz'

# Kinds of row in packaging/packages.txt. Libraries are found with the tools, so the tools come first.
TOOLS='program compiler libc'
LIBRARIES='library header certificates'

# In MiB.
SPACE_FOR_BUILD=100
SPACE_FOR_TOOLS=1000
MEMORY_RESERVE=512
MEMORY_PER_JOB=256

usage() {
    cat <<EOF
Usage: ./install.sh [OPTIONS]

Installs missing packages (Termux or Debian), builds build/wyrm, installs it,
and verifies every device that it finds.

  --run                  then download $TEST_MODEL and ask it a question
  --model FILE           then generate text from this GGUF file
  --download-test-model  then download $TEST_MODEL and verify with it
  --verify               only verify, with the model if one is named; builds
                         only if there is no build yet
  --rebuild              compile everything again
  --clean-build          discard the build and its settings first
  --jobs N               compilers at once (default: by cores and free memory)
  --prefix DIR           install under DIR (default: \$PREFIX in Termux, else
                         /usr/local or ~/.local)
  --build-dir DIR        build in DIR instead of build/
  --help                 show this help
EOF
}

say() {
    printf '%s\n' "$*" >&2
    printf '%s\n' "$*" >>"$log"
}

stage() {
    say "==> $*"
}

die() {
    say "install.sh: $*"
    [ "$log" = /dev/null ] || say "The log is $log"
    exit 1
}

wrong_usage() {
    printf 'install.sh: %s; see ./install.sh --help\n' "$*" >&2
    exit 2
}

# through FILTER COMMAND...: runs a command with its results in the log, and piped to the filter.
through() {
    filter=$1
    shift
    line=$*
    printf '$ %s\n' "${line#with_errors }" >>"$log"
    {
        if "$@" </dev/null; then echo 0 >"$log.$$"; else echo 1 >"$log.$$"; fi
    } | tee -a "$log" | "$filter"
    read -r through_status <"$log.$$"
    rm -f "$log.$$"
    return "$through_status"
}

# Shows each line in place of the last, cut to the width of a phone.
ticker() {
    if [ ! -t 2 ] || [ "${TERM:-dumb}" = dumb ]; then
        cat >/dev/null
        return
    fi
    while IFS= read -r line; do
        printf '\033[K    %.36s\r' "$line" >&2
    done
    printf '\033[K' >&2
}

with_errors() {
    "$@" 2>&1
}

# Runs a command with its output in the log, and shows the end of that if it fails.
logged() {
    through ticker with_errors "$@" && return
    tail -n 15 "$log" | cut -c 1-300 >&2 # a link command would fill a phone's screen many times
    return 1
}

# Runs a command with its results on the screen as well as in the log.
shown() {
    through cat "$@"
}

parse_options() {
    run=false download=false verify_only=false rebuild=false clean=false
    jobs='' model='' prefix='' build=$source/build
    while [ $# -gt 0 ]; do
        flag=$1
        shift
        case $flag in --*=*)
            set -- "${flag#*=}" "$@"
            flag=${flag%%=*}
            ;;
        esac
        case $flag in --jobs | -j | --model | --prefix | --build-dir)
            [ -n "${1:-}" ] || wrong_usage "$flag needs a value"
            value=$1
            shift
            ;;
        esac
        case $flag in
        --run) run=true ;;
        --download-test-model) download=true ;;
        --verify) verify_only=true ;;
        --rebuild) rebuild=true ;;
        --clean-build) clean=true ;;
        --jobs | -j) jobs=$value ;;
        --model) model=$value ;;
        --prefix) prefix=$(absolute "$value") ;;
        --build-dir) build=$(absolute "$value") ;;
        --help | -h) usage && exit 0 ;;
        *) wrong_usage "unknown option '$flag'" ;;
        esac
    done
    case $jobs in *[!0-9]* | 0*) wrong_usage "--jobs needs a whole number from 1 up" ;; esac
}

start_log() {
    if [ -n "${WYRM_HOME:-}" ]; then
        logs=$WYRM_HOME/logs
    else
        logs=${XDG_STATE_HOME:-${HOME:-$source}/.local/state}/wyrm/logs
    fi
    file=$logs/install-$(date +%Y%m%d-%H%M%S).log
    (umask 077 && mkdir -p "$logs" && : >>"$file") 2>/dev/null ||
        die "cannot write a log in $logs; set WYRM_HOME to a folder that you own"
    log=$file
    printf '%s on %s\n' "$system" "$(uname -sm)" >>"$log"
}

check_model() {
    case $model in */* | *.gguf) ;; *) return 0 ;; esac # a name, which wyrm will look up
    case $model in *:*) [ -e "$model" ] || return 0 ;; esac
    if [ ! -f "$model" ] || [ ! -r "$model" ]; then
        die "cannot read the model '$model'; check the path"
    fi
    [ "$(head -c 4 "$model" | tr -d '\0')" = GGUF ] || die "'$model' is not a GGUF file; name one that is"
}

check_storage() {
    advice="clone wyrm into your home folder (cd ~) and run ./install.sh there"
    if [ "$system" = termux ]; then
        case $source/ in /sdcard/* | /storage/* | /mnt/* | "${EXTERNAL_STORAGE:-/sdcard}"/*)
            die "$source is on shared storage, where Android runs no programs; $advice"
            ;;
        esac
    fi
    mkdir -p "$build" 2>/dev/null || die "cannot create $build; $advice"
    probe=$build/.probe$$
    { echo 'exit 0' >"$probe" && chmod +x "$probe" && [ -x "$probe" ]; } 2>/dev/null && usable=true || usable=false
    rm -f "$probe"
    $usable || die "programs cannot be written and run in $build; $advice"
}

# --clean-build and uninstall.sh empty the build's folder, so it must hold nothing else of the user's.
check_build_folder() {
    [ "$build" = "$source/build" ] || is_build "$build" ||
        [ -z "$(find "$build/" ! -type d ! -path '*/CMakeFiles/*' ! -iname '*.gguf' ! -iname '*.safetensors')" ] ||
        die "$build holds other files; give --build-dir a new or empty folder"
}

# check_space FOLDER MIB PURPOSE
check_space() {
    free=$(df -Pk "$1" 2>/dev/null | { read -r _ && read -r _ _ _ kib _ && echo "$kib"; }) || return 0
    case $free in '' | *[!0-9]*) return 0 ;; esac
    [ $((free / 1024)) -ge "$2" ] ||
        die "$3 needs $2 MiB of free space in $1, which has $((free / 1024)) MiB; free some and run this again"
}

# is_present KIND NAME
is_present() {
    # shellcheck disable=SC2086 # CC and CFLAGS may hold several words
    case $1 in
    program) "$2" --version ;; # one that is newer than the libraries under it may not start
    compiler) ${CC:-cc} --version ;;
    header | libc) echo "#include <$2>" | ${CC:-cc} ${CFLAGS:-} -E -x c - ;;
    library) pkg-config --exists "$2" ;;
    certificates) [ "$system" != debian ] || [ -s /etc/ssl/certs/ca-certificates.crt ] ;;
    esac >/dev/null 2>&1
}

# Prints what is missing of some kinds: as package names, or as what was looked for on other systems.
missing_from() {
    grep -v '^#' "$source/packaging/packages.txt" | while read -r debian termux kind name; do
        case " $1 " in *" $kind "*) ;; *) continue ;; esac
        is_present "$kind" "$name" </dev/null && continue
        case $system in
        debian) printf ' %s' "$debian" ;;
        termux) printf ' %s' "$termux" ;;
        *) printf ' %s' "$name" ;;
        esac
    done
}

# pkg_unattended COMMAND PACKAGE...: pkg hands its options to apt or pacman, and either may stop to ask.
pkg_unattended() {
    action=$1
    shift
    # shellcheck disable=SC1091 # Termux's own script, by which pkg chooses
    case $( (. termux-setup-package-manager && echo "$TERMUX_APP_PACKAGE_MANAGER") 2>/dev/null) in
    pacman) logged pkg "$action" --noconfirm "$@" ;;
    *) logged pkg "$action" -y -oDpkg::Options::=--force-confold "$@" ;;
    esac || die "pkg failed; check the network, or choose another mirror with termux-change-repo"
}

# shellcheck disable=SC2086 # $missing is a list
install_missing() {
    missing=$(missing_from "$1")
    if [ -n "$missing" ] && [ "$system" = termux ] && ! $updated; then
        # Its packages name no versions of the libraries that they need, so new ones do not start beside old.
        stage "Upgrading Termux's packages"
        pkg_unattended upgrade
        updated=true
        missing=$(missing_from "$1")
    fi
    [ -n "$missing" ] || return 0
    stage "Installing packages:$missing"
    case $system in
    termux) pkg_unattended install $missing ;;
    debian)
        can_be_root || die "installing packages needs root; have this run as root: apt-get install$missing"
        # One dead repository fails the update, though the others may have all that we need.
        $updated || logged as_root apt-get update || say "apt-get update failed; going on without it"
        updated=true
        logged as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
            -oDPkg::Lock::Timeout=120 $missing || die "apt-get failed; check the network and its sources"
        ;;
    *)
        die "only Termux's and Debian's packages can be installed from here. Install these, with their" \
            "development files, and run this again:$(missing_from "$TOOLS $LIBRARIES")"
        ;;
    esac
    missing=$(missing_from "$1")
    [ -z "$missing" ] || die "still not usable:$missing; $upgrade_advice"
}

install_packages() {
    updated=false
    [ -z "$(missing_from "$TOOLS")" ] || check_space "$packages_root" $SPACE_FOR_TOOLS "the compiler"
    install_missing "$TOOLS"
    install_missing "$LIBRARIES"
}

# Android kills the whole of Termux when memory runs out.
default_jobs() {
    count=$(nproc 2>/dev/null || echo 1)
    kib=$(sed -n 's/^MemAvailable: *\([0-9]*\).*/\1/p' "${WYRM_SYSROOT:-}/proc/meminfo" 2>/dev/null) || kib=''
    affordable=$(((${kib:-0} / 1024 - MEMORY_RESERVE) / MEMORY_PER_JOB))
    [ "$affordable" -ge 1 ] || affordable=1
    echo $((affordable < count ? affordable : count))
}

build_wyrm() {
    cache=$build/CMakeCache.txt
    if [ -f "$cache" ]; then
        built_from=$(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$cache")
        [ "$(cd "${built_from:-/}" 2>/dev/null && pwd -P)" = "$source" ] || clean=true # the checkout has moved
        ! $clean || remove_build "$build"
    fi
    mkdir -p "$build"
    check_space "$build" $SPACE_FOR_BUILD "the build"
    jobs=${jobs:-$(default_jobs)}
    stage "Building in $build, $jobs at a time"
    if [ ! -f "$cache" ]; then
        logged cmake -S "$source" -B "$build" -G Ninja
    elif $rebuild || { [ ! -f "$build/build.ninja" ] && [ ! -f "$build/Makefile" ]; }; then
        logged cmake -S "$source" -B "$build" # a compiler for the NPU may have come, or the last try failed
    fi || die "CMake could not set up the build; $upgrade_advice, then try --clean-build"
    set -- --parallel "$jobs" --target installed_files
    ! $rebuild || set -- "$@" --clean-first
    logged cmake --build "$build" "$@" ||
        die "the build failed; $upgrade_advice, then try --clean-build --jobs 1"
}

choose_prefix() {
    if [ "$system" = termux ]; then
        prefix=$PREFIX
    elif is_writable /usr/local/bin; then
        prefix=/usr/local
    elif ! is_on_path "$HOME/.local/bin" && can_be_root; then
        prefix=/usr/local
    else
        prefix=$HOME/.local
    fi
}

# The files are gathered as the user, so that root, where it is needed, only copies them.
install_wyrm() {
    [ -n "$prefix" ] || choose_prefix
    stage "Installing in $prefix"
    staged=$build/staged.$$
    trap 'rm -rf "$staged"' EXIT
    (umask 022 && logged env DESTDIR= cmake --install "$build" --prefix "$staged" &&
        mkdir -p "$staged/${MANIFEST%/*}" && cd "$staged" &&
        { echo "$MANIFEST_HEADER" && find . ! -type d | sed 's|^\./||' | sort; } >"$MANIFEST") ||
        die "the files to install could not be gathered; try --clean-build"
    is_writable "$prefix/bin" || can_be_root ||
        die "cannot write to $prefix; choose another folder with --prefix"
    logged as_owner_of "$prefix" sh "$source/packaging/files.sh" replace "$prefix" "$staged" ||
        die "cannot write to $prefix; choose another folder with --prefix"
    if [ "$system" != termux ] && [ "$prefix" = /usr/local ]; then
        logged as_root ldconfig || say "ldconfig failed; programs may not find libwyrm"
    fi
    echo "$prefix" >"$build/$PREFIX_RECORD"
    wyrm=$prefix/bin/wyrm
    if ! is_on_path "$prefix/bin"; then
        say "$prefix/bin is not on your PATH; add this to ~/.profile: export PATH=\"$prefix/bin:\$PATH\""
    elif ! cmp -s "$(command -v wyrm)" "$wyrm"; then
        say "Another wyrm, $(command -v wyrm), comes first on your PATH; remove it"
    fi
}

fetch_test_model() {
    stage "Downloading $TEST_MODEL"
    shown "$wyrm" pull $TEST_MODEL >/dev/null && return
    # A copy from an earlier run will do, though it could not be compared with the hub's.
    "$wyrm" list 2>/dev/null | grep "^$TEST_MODEL " | grep -qv unfinished ||
        die "wyrm is installed, but $TEST_MODEL could not be downloaded. With a GGUF file of your own, run" \
            "./install.sh --model FILE"
    say "Using the copy of $TEST_MODEL that is already here"
}

# A phone whose GPU fails is still of use; one whose CPU fails is not.
verify_devices() {
    device_advice="'wyrm doctor' says what to try, and this writes a report to send us: $REPORT"
    stage "Verifying each device${2:+ with $2}"
    if ! shown "$wyrm" verify "$@" >&2; then
        shown "$wyrm" verify --device cpu "$@" >&2 ||
            die "the CPU failed its verification; please send us the file that this writes: $REPORT"
        say "The CPU works, but another device does not. $device_advice"
    elif [ "$system" = termux ] && grep -q ': not checked: ' "$log"; then
        say "A device was not checked. $device_advice"
    fi
}

generate() {
    stage "Asking $1: $QUESTION"
    # Not through the log's pipe: wyrm keeps a model's control characters only from a terminal that it can see.
    "$wyrm" run -m "$1" -p "$QUESTION" -n 64 --temp 0 -st </dev/null ||
        die "wyrm is installed, but could not run $1; if a device is to blame, this writes a report: $REPORT"
}

main() {
    log=/dev/null
    source=$(CDPATH='' cd "$(dirname "$0")" && pwd -P)
    # shellcheck source=packaging/common.sh
    . "$source/packaging/common.sh"
    parse_options "$@"
    system=$(system_kind)
    packages_root=/usr
    upgrade_advice="upgrade this system's packages"
    if [ "$system" = termux ]; then
        packages_root=$PREFIX
        upgrade_advice="run 'pkg upgrade'"
        # Recipes for other programs put vendor folders here, and those shadow the compiler's libraries.
        unset LD_LIBRARY_PATH
    fi
    start_log
    check_model

    wyrm=$build/wyrm
    if ! $verify_only || $rebuild || $clean || [ ! -x "$wyrm" ]; then
        stage "Checking this machine"
        check_storage
        check_build_folder
        install_packages
        build_wyrm
        install_wyrm
    fi
    if $download || { $run && [ -z "$model" ]; }; then
        fetch_test_model
    fi
    if $download || { $verify_only && [ -n "$model" ]; }; then
        verify_devices --model "${model:-$TEST_MODEL}"
    else
        verify_devices
    fi
    say "wyrm is ready. Next: wyrm pull qwen2.5-coder-1.5b && wyrm chat qwen2.5-coder-1.5b"
    if $run || { [ -n "$model" ] && ! $verify_only; }; then
        generate "${model:-$TEST_MODEL}"
    fi
}

main "$@"
