#!/bin/sh
# The one step of installing and uninstalling that may need root.
#   files.sh remove PREFIX
#   files.sh replace PREFIX FOLDER    removes an earlier installation, then copies in the files of FOLDER
set -eu
# shellcheck source=packaging/common.sh
. "$(dirname "$0")/common.sh"
action=$1 prefix=$2

files=$(installed_files "$prefix")
[ -z "$files" ] || echo "$files" | while read -r file; do
    rm -f "$prefix/$file"
done
rmdir "$prefix/include/wyrm" "$prefix/share/wyrm/termux-services/log" "$prefix/share/wyrm/termux-services" \
    "$prefix/share/wyrm" "$prefix/share/doc/wyrm" 2>/dev/null || true
[ "$action" = replace ] || exit 0

umask 022
installed_files "$3" | while read -r file; do
    mkdir -p "$prefix/${file%/*}"
    rm -f "$prefix/$file" # a running program cannot be overwritten
    cp -P "$3/$file" "$prefix/$file"
done
