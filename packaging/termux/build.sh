# shellcheck shell=bash disable=SC2034
# A recipe for termux-packages: copy this folder to packages/wyrm there, and run
#   WYRM_GIT_URL=URL ./build-package.sh -I wyrm
# where URL is that of the repository to build, such as file:///path/to/wyrm.
TERMUX_PKG_HOMEPAGE=${WYRM_GIT_URL:?set WYRM_GIT_URL to the URL of a wyrm repository}
TERMUX_PKG_DESCRIPTION="Runs GGUF language models on a phone's CPU, GPU and NPU"
TERMUX_PKG_LICENSE="MIT"
TERMUX_PKG_MAINTAINER="The wyrm authors"
TERMUX_PKG_VERSION=0.1.0
TERMUX_PKG_SRCURL=git+$WYRM_GIT_URL
TERMUX_PKG_GIT_BRANCH=${WYRM_GIT_BRANCH:-main}
TERMUX_PKG_DEPENDS="libcurl, libedit, libiconv, libjansson, libmicrohttpd, openssl, pcre2, utf8proc, xxhash"
TERMUX_PKG_BUILD_DEPENDS="opencl-headers"
# Models do not fit a 32-bit address space.
TERMUX_PKG_EXCLUDED_ARCHES="arm, i686"
