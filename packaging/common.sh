# shellcheck shell=sh disable=SC2034
# What install.sh and uninstall.sh share.

# Under the prefix: every installed file, one on each line after the header.
MANIFEST=share/wyrm/manifest
MANIFEST_HEADER='wyrm manifest 1'
# In the build folder: where that build was last installed.
PREFIX_RECORD=installed-prefix

system_kind() {
    if [ -n "${PREFIX:-}" ] && command -v pkg >/dev/null; then
        echo termux
    elif command -v apt-get >/dev/null; then
        echo debian
    else
        echo other
    fi
}

absolute() {
    case $1 in
    /*) printf '%s\n' "$1" ;;
    \~ | \~/*) printf '%s\n' "$HOME${1#\~}" ;; # shells leave the tilde of --prefix=~/x alone
    *) printf '%s\n' "$PWD/$1" ;;
    esac | sed 's|\(.\)/*$|\1|'
}

is_on_path() {
    case :$PATH: in *:"$1":* | *:"$1"/:*) return 0 ;; esac
    return 1
}

# Whether a folder can be written, or else created.
is_writable() {
    if [ -e "$1" ]; then
        [ -d "$1" ] && [ -w "$1" ]
    else
        is_writable "$(dirname "$1")"
    fi
}

# Asks for the password, if sudo wants one, while the user can see the question.
can_be_root() {
    [ "$(id -u)" = 0 ] || { [ "$(system_kind)" != termux ] && command -v sudo >/dev/null && sudo true; }
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# as_owner_of PREFIX COMMAND...
as_owner_of() {
    if is_writable "$1/bin"; then shift && "$@"; else shift && as_root "$@"; fi
}

is_build() {
    grep -qsx 'CMAKE_PROJECT_NAME:STATIC=wyrm' "$1/CMakeCache.txt"
}

# Spares any model that was put there, and any folder that is more than a build.
remove_build() {
    is_build "$1" && [ ! -f "$1/CMakeLists.txt" ] || return 0
    find "$1/" ! -type d ! -iname '*.gguf' ! -iname '*.safetensors' -exec rm -f {} +
    find "$1/" -depth -type d -exec rmdir {} \; 2>/dev/null || true
}

# Prints the files that were installed under a prefix, relative to it.
installed_files() {
    [ -f "$1/$MANIFEST" ] && [ "$(head -n 1 "$1/$MANIFEST")" = "$MANIFEST_HEADER" ] || return 0
    sed -e 1d -e '/\.\./d' -e '/\.gguf$/d' -e '/wyrm/!d' "$1/$MANIFEST"
}
