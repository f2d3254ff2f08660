# shellcheck shell=sh
# Puts dual's shims first on PATH, once. `dual setup` writes this file anew.
dual_bin=@BIN@
dual_rest=":${PATH-}:"
while :; do
    case $dual_rest in
    *:"$dual_bin":*) dual_rest=${dual_rest%%:"$dual_bin":*}:${dual_rest#*:"$dual_bin":} ;;
    *) break ;;
    esac
done
dual_rest=${dual_rest#:}
dual_rest=${dual_rest%:}
PATH=$dual_bin${dual_rest:+:$dual_rest}
export PATH
unset dual_bin dual_rest
