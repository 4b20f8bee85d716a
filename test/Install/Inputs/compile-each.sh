#!/usr/bin/env bash
# Compiles each header under rp/ alone, with the given command. Most of the time would go to two headers that many
# include, so those are compiled first, and a header that includes one of them starts from that.
set -euo pipefail

export shared="rp/Dialect/RP/RPOps.h rp/Support/LLVM.h"
printf '%s\n' $shared | xargs -P2 -I{} "$@" -c -xc++-header -fpch-instantiate-templates {} -o {}.shared

compile() {
  local header=${*: -1} included first
  included=$("${@:1:$#-1}" -xc++ -MM "$header")
  for first in $shared; do
    if [[ $included == *"$first"* ]]; then
      "${@:1:$#-1}" -xc++ -fsyntax-only -include-pch "$first.shared" "$header"
      return
    fi
  done
  "${@:1:$#-1}" -xc++ -fsyntax-only "$header"
}
export -f compile
find rp -name '*.h' | xargs -P2 -n1 bash -c 'compile "$@"' compile "$@"
