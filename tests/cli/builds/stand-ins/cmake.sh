#!/bin/sh
# Stands in for CMake: keeps the -D values, and runs CMakeLists.txt as a script to build and to install.
set -eu
case $1 in
--version) echo cmake version 3.31.6 && exit ;;
-S)
    [ "$2 $3" = ". -B" ] && mkdir "$4"
    directory=$4 && shift 4
    for value; do
        case $value in -D*=*) export "${value#-D}" ;; *) echo "CMake Error: unknown argument $value" && exit 1 ;; esac
    done
    export -p >"$directory/cache" && exit
    ;;
--build) [ "$3" = --parallel ] && goal='' ;;
--install) goal=install ;;
esac
# shellcheck source=/dev/null
. "$2/cache"
GOALS=$goal JOBS=${4:-} exec sh -eux ./CMakeLists.txt
