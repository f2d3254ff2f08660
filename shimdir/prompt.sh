# shellcheck shell=bash
# The rest keeps them first in an interactive bash or zsh on the host. Other shells read no further.
case $- in *i*) ;; *) return 0 ;; esac
if [ -z "${BASH_VERSION-}${ZSH_VERSION-}" ] || [ -e @RUNTIME@ ]; then return 0; fi
__dual_bin=@BIN@
__dual_has_mise=

__dual_restore() {
    [ -z "${ZSH_VERSION-}" ] || emulate -L zsh
    case ${PATH-}: in "$__dual_bin":*) return 0 ;; esac
    [ ! -e "$__dual_bin/dual" ] || __dual_put_first "$__dual_bin"
}

# Within a line, a PATH that has lost the shims is left as it is, because someone has set it so on purpose.
__dual_restore_if_displaced() {
    case :${PATH-}: in :"$__dual_bin":*) ;; *:"$__dual_bin":*) __dual_restore ;; esac
}

# The shell remembers where it found each command. It is told to forget that only when the shims have changed.
__dual_notice_shims() {
    [ -z "${ZSH_VERSION-}" ] || emulate -L zsh -o no_nomatch
    set -- "$__dual_bin"/*
    [ "$*" != "${__dual_shims-}" ] || return 0
    # At the first look nothing is known to have changed.
    [ -z "${__dual_shims-}" ] || hash -r 2>/dev/null || :
    __dual_shims=$*
}
__dual_notice_shims

# Starts no process, unless something has changed since the last prompt.
__dual_prompt() {
    local code=$?
    [ -z "${ZSH_VERSION-}" ] || emulate -L zsh
    __dual_restore
    __dual_wrap_mise
    __dual_go_last
    return "$code"
}

# `mise activate` defines a function that calls mise by its full path, and so passes over dual's `mise`.
__dual_wrap_mise() {
    if [ -n "$__dual_has_mise" ] || ! typeset -f mise >/dev/null; then return 0; fi
    local definition
    __dual_has_mise=yes definition=$(typeset -f mise)
    case $definition in *__dual_mise*) return 0 ;; esac
    eval "__dual_$definition"
    # shellcheck disable=SC2317
    function mise {
        case ${1-} in deactivate | hook-env | sh | shell) ;; *)
            if [ -x "$__dual_bin/mise" ]; then "$__dual_bin/mise" "$@"; return; fi
            ;;
        esac
        __dual_mise "$@"
    }
}

# mise also gives bash this list, so that `cd project && node` is covered in both shells.
__dual_go_last_after_cd() {
    local hook others
    others=()
    for hook in ${chpwd_functions[@]+"${chpwd_functions[@]}"}; do
        [ "$hook" = __dual_restore ] || others+=("$hook")
    done
    chpwd_functions=(${others[@]+"${others[@]}"} __dual_restore)
}
