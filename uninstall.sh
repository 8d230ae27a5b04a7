#!/bin/sh
# Removes what install.sh installed and built. Never deletes a model.
set -eu

source=$(CDPATH='' cd "$(dirname "$0")" && pwd -P)
# shellcheck source=packaging/common.sh
. "$source/packaging/common.sh"

usage() {
    cat <<EOF
Usage: ./uninstall.sh [--yes] [--prefix DIR] [--build-dir DIR]

Lists what install.sh installed and built; with --yes, removes it. Models,
wyrm's caches and logs, and the system's packages all stay.
EOF
}

wrong_usage() {
    printf 'uninstall.sh: %s; see ./uninstall.sh --help\n' "$*" >&2
    exit 2
}

confirmed=false prefix='' build=$source/build
while [ $# -gt 0 ]; do
    case $1 in
    --yes | -y) confirmed=true ;;
    --prefix=?*) prefix=$(absolute "${1#*=}") ;;
    --build-dir=?*) build=$(absolute "${1#*=}") ;;
    --prefix | --build-dir)
        [ -n "${2:-}" ] || wrong_usage "$1 needs a value"
        if [ "$1" = --prefix ]; then prefix=$(absolute "$2"); else build=$(absolute "$2"); fi
        shift
        ;;
    --help | -h) usage && exit 0 ;;
    *) wrong_usage "unknown option '$1'" ;;
    esac
    shift
done

if [ -z "$prefix" ]; then
    recorded=$(cat "$build/$PREFIX_RECORD" 2>/dev/null) || recorded=''
    on_path=$(command -v wyrm) || on_path=''
    for candidate in "$recorded" "${on_path%/bin/wyrm}" "${HOME:-}/.local"; do
        [ -n "$prefix" ] || [ ! -f "$candidate/$MANIFEST" ] || prefix=$candidate
    done
fi
files=$([ -z "$prefix" ] || installed_files "$prefix")

if $confirmed; then verb=Removing; else verb='Would remove'; fi
if [ -z "$files" ]; then
    echo "Found nothing that install.sh installed${prefix:+ in $prefix}; --prefix names another place."
else
    echo "$files" | while read -r file; do printf '%s %s\n' "$verb" "$prefix/$file"; done
    if $confirmed && ! as_owner_of "$prefix" sh "$source/packaging/files.sh" remove "$prefix"; then
        echo "uninstall.sh: cannot remove files from $prefix; run this as their owner" >&2
        exit 1
    fi
fi
if is_build "$build"; then
    echo "$verb the build in $build"
    ! $confirmed || remove_build "$build"
fi

if [ -n "${WYRM_HOME:-}" ]; then
    echo "Models, settings, caches and logs stay in $WYRM_HOME"
else
    echo "Models stay in ${XDG_DATA_HOME:-~/.local/share}/wyrm/models"
    echo "Settings stay in ${XDG_CONFIG_HOME:-~/.config}/wyrm"
    echo "Caches and logs stay in ${XDG_CACHE_HOME:-~/.cache}/wyrm and ${XDG_STATE_HOME:-~/.local/state}/wyrm"
fi
$confirmed || echo "This was a dry run; add --yes to remove."
