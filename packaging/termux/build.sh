# shellcheck shell=bash disable=SC2034
# A recipe for termux-packages. With that beside a git checkout of wyrm, run from the checkout:
#   ln -s "$PWD/packaging/termux" ../termux-packages/packages/wyrm
#   cd ../termux-packages && ./build-package.sh -I wyrm
# It builds the checkout's main branch, unless WYRM_GIT_URL or WYRM_GIT_BRANCH names another.
TERMUX_PKG_HOMEPAGE=${WYRM_GIT_URL:-file://$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")}
TERMUX_PKG_DESCRIPTION="Runs GGUF language models on a phone's CPU, GPU and NPU"
TERMUX_PKG_LICENSE="MIT"
TERMUX_PKG_MAINTAINER="The wyrm authors"
TERMUX_PKG_VERSION=0.1.0
TERMUX_PKG_SRCURL=git+$TERMUX_PKG_HOMEPAGE
TERMUX_PKG_GIT_BRANCH=${WYRM_GIT_BRANCH:-main}
TERMUX_PKG_DEPENDS="libcurl, libedit, libexif, libiconv, libjansson, libjpeg-turbo, libmicrohttpd, libpng, libsqlite, libwebp, openssl, pcre2, utf8proc, xxhash"
TERMUX_PKG_SUGGESTS="poppler"
TERMUX_PKG_BUILD_DEPENDS="opencl-headers"
# Models do not fit a 32-bit address space.
TERMUX_PKG_EXCLUDED_ARCHES="arm, i686"
