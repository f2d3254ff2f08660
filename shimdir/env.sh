# shellcheck shell=sh
# Puts dual's shims first on PATH. `dual setup` writes this file anew.
__dual_put_first() {
    __dual_rest=":${PATH-}:"
    while :; do
        case $__dual_rest in
        *:"$1":*) __dual_rest=${__dual_rest%%:"$1":*}:${__dual_rest#*:"$1":} ;;
        *) break ;;
        esac
    done
    __dual_rest=${__dual_rest#:}
    __dual_rest=${__dual_rest%:}
    PATH=$1${__dual_rest:+:$__dual_rest}
    export PATH
    unset __dual_rest
}
__dual_put_first @BIN@
