# shellcheck shell=bash
# Keeps dual's shims first on PATH in a coding agent's bash or zsh, whatever the start-up files or the agent's line do.
# `dual setup` writes this file anew.

# The braces keep this file out of the trace of `bash -x`.
{
# BASH_ENV and ZDOTDIR can lead a shell here. What that shell starts gets the user's own values again.
if [ "${ZDOTDIR-}" = @DIRECTORY@ ]; then
    if [ -n "${DUAL_USERS_ZDOTDIR-}" ]; then ZDOTDIR=$DUAL_USERS_ZDOTDIR; else unset ZDOTDIR; fi
fi
if [ "${BASH_ENV-}" = @BASH_ENV@ ]; then
    if [ -n "${DUAL_USERS_BASH_ENV-}" ]; then BASH_ENV=$DUAL_USERS_BASH_ENV; else unset BASH_ENV; fi
    # shellcheck disable=SC1090
    if [ -n "${BASH_VERSION-}" ] && [ -r "${BASH_ENV-}" ]; then . "$BASH_ENV"; fi
fi

# A script's PATH is its own business, and so is the container's.
case ${BASH_VERSION:+$-}:${0##*/} in :* | *[cs]*:* | *:bash) ;; *) return 0 ;; esac
[ ! -e @RUNTIME@ ] || return 0

# Codex's first shell loads a snapshot of the login shell, and starts a second for the command. A caller that has the
# shims has read the start-up files already, and may have chosen a version since. So its directories stay ahead of the
# snapshot's, unless mise or direnv has chosen those for this directory.
[ -z "${DUAL_CALLERS_PATH-}" ] || [ -n "${__MISE_DIFF-}${DIRENV_DIR-}" ] || PATH=$DUAL_CALLERS_PATH:$PATH
unset DUAL_CALLERS_PATH
case ${BASH_EXECUTION_STRING-}${ZSH_EXECUTION_STRING-} in *"exec '"*"sh' -c "*)
    case :${PATH-}: in *:@BIN@:*) export DUAL_CALLERS_PATH="$PATH" ;; esac
    export ZDOTDIR=@DIRECTORY@
    ;;
esac
# shellcheck disable=SC1091
. @SNIPPET@

# A bash that the line itself starts reads this file too.
case ${BASH_EXECUTION_STRING-}${ZSH_EXECUTION_STRING-} in *bash\ [-\<]* | *bash\'\ -c*)
    [ "${BASH_ENV-}" = @BASH_ENV@ ] || export DUAL_USERS_BASH_ENV="${BASH_ENV-}" BASH_ENV=@BASH_ENV@
    ;;
esac

if [ -n "${ZSH_VERSION-}" ]; then
    # While it has a trap, zsh does not replace a subshell with its last command, so `(server) & kill $!` would miss the
    # server. Such a line gets the trap only if it, or a start-up file, may yet change PATH. Claude Code's is in an eval.
    [[ -o login && $ZSH_EVAL_CONTEXT != cmdarg* ]] || case ${ZSH_EXECUTION_STRING+${ZSH_EXECUTION_STRING#*&& eval \'}} in
    *PATH* | *source* | *.\ [!\&]* | *env* | *activate* | *nvm* | *\ use* | *\ init* | *\ shell* | *\ export* | *workon*) ;;
    *'$!'*) return 0 ;;
    esac
    # zsh runs no trap between the commands of `a && b`. So the trap runs inside the file or function that changes
    # PATH, after each of its commands.
    unsetopt debug_before_cmd local_traps
    TRAPDEBUG() { case ${PATH-}: in @BIN@:*) ;; *) __dual_put_first @BIN@ ;; esac 2>/dev/null; }
elif [ -n "${BASH_VERSION-}" ]; then
    # A sourced file keeps its PATH until it returns, so that a version manager finds what it has just put there.
    __dual_after_file() { [ -f "${BASH_SOURCE[1]-}" ] || __dual_put_first "$__dual_bin"; }
    __dual_bin=@BIN@
    # `set -T` gives subshells the trap. It ends where the line sets a DEBUG or RETURN trap, which would be inherited too.
    # The call ends in "$_", and so leaves that variable as it was.
    trap '{
        case ${PATH-}: in "$__dual_bin":*) ;; *) __dual_after_file "$_" ;; esac
        case $BASH_COMMAND in *trap\ *DEBUG* | *trap\ *RETURN*) set +T ;; esac
    } 2>/dev/null' DEBUG
    set -T
fi
} 2>/dev/null
