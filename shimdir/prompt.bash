# shellcheck shell=bash disable=SC2016

if [ -z "${ZSH_VERSION-}" ]; then
    # The DEBUG trap runs this before each command of a line.
    __dual_step() {
        local code=$?
        # The PATH of a function or a sourced file is its own business, until it returns.
        ((${#BASH_SOURCE[@]} == 1)) || return "$code"
        __dual_restore_if_displaced
        __dual_notice_shims
        case $BASH_COMMAND in
        '${__dual_hook-}'*)
            # A function that has set a RETURN trap of its own has left `set -T` off.
            case $__dual_knows_traps:$__dual_traces:$- in yes::* | yes:yes:*T*) __dual_hook=__dual_prompt ;; esac
            ;;
        'trap '*) __dual_stop_tracing ;;
        'source '* | '. '* | 'eval '*) __dual_knows_traps= ;;
        esac
        return "$code"
    }
    __dual_chained='{ __dual_step "$_" && : "$_"; } 2>/dev/null'
    # A subshell gets the trap only under `set -T`. That would also slow functions down, so it is off while one runs.
    __dual_alone='{ case ${BASH_SOURCE-}:$- in
        :*) __dual_step "$_" && : "$_" ;;
        *T*) set +T; trap "$__dual_resume" RETURN ;;
    esac; } 2>/dev/null'
    # `set -T` must come last, or the DEBUG trap would turn it off again.
    __dual_resume='{ trap - RETURN; case $__dual_traces in yes) set -T ;; esac; } 2>/dev/null'

    __dual_stop_tracing() {
        [ -z "${__dual_traces-}" ] || set +T
        __dual_traces='' __dual_knows_traps=''
    }

    # The prompt runs this in place of __dual_prompt, unless dual's trap has just shown that it is still set. It puts
    # dual's step after the user's own trap. That trap does not expect to run in subshells, so `set -T` is used only
    # where there is no other trap.
    __dual_set_trap() {
        local code=$? theirs on_return
        __dual_stop_tracing
        # A function that calls this one hides the user's trap from it.
        if ((${#BASH_SOURCE[@]} == 1)); then
            # Under the user's own `set -T`, that trap may print something too.
            theirs=$'\n'$(trap -p DEBUG)
            case $theirs in *$'\ntrap -- '*) eval "set -- ${theirs#*$'\n'trap -- }" ;; esac
            theirs=${1-} __dual_knows_traps=yes
            theirs=${theirs//"$__dual_alone"/:}
            theirs=${theirs//$'\n'"$__dual_chained"/}
            [ "$theirs" != : ] || theirs=''
            on_return=$(trap -p RETURN)
            if [[ -z $theirs && $- != *T* && (-z $on_return || $on_return == *"$__dual_resume"*) ]]; then
                __dual_trace_alone
            else
                trap -- "$theirs"$'\n'"$__dual_chained" DEBUG
            fi
        fi
        __dual_prompt
        return "$code"
    }
    __dual_trace_alone() {
        __dual_traces=yes
        trap -- "$__dual_alone" DEBUG
        set -T
    }
    # Only a traced function sees the shell's traps.
    declare -ft __dual_set_trap __dual_trace_alone

    # A child shell may inherit PROMPT_COMMAND without the functions, so it names this variable.
    # The `&&` keeps a failed command's status from `set -e` and from an ERR trap.
    __dual_idle=__dual_keep_status __dual_entry='${__dual_hook-} && :'
    __dual_keep_status() { return "$?"; }
    __dual_go_last() {
        __dual_hook=__dual_set_trap
        [ -z "${chpwd_functions+set}" ] || __dual_go_last_after_cd
        # A hook that insists on being last is left alone in the end.
        [ "$__dual_moves" -ge 8 ] || __dual_install
    }
    __dual_install() {
        local index=0 earlier text head newline=$'\n'
        # It may be read-only.
        printf -v PROMPT_COMMAND %s "${PROMPT_COMMAND-}" 2>/dev/null || return 0
        # Before bash 5.1, only an array's first element is run.
        if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 501)); then
            for index in "${!PROMPT_COMMAND[@]}"; do :; done
        fi
        text=${PROMPT_COMMAND[index]-}
        # bash-preexec takes whatever follows its own last step for the user's command.
        head=${text%%__bp_trap_string=*}
        head=${head%%__bp_install*}
        head=${head%%__bp_interactive_mode*}
        case $head in *"$__dual_entry" | *"$__dual_entry$newline") return 0 ;; esac
        __dual_moves=$((__dual_moves + 1))
        # An earlier entry is made idle, as taking it out could break the text around it.
        if ((index > 0)); then
            for earlier in "${!PROMPT_COMMAND[@]}"; do
                PROMPT_COMMAND[earlier]=${PROMPT_COMMAND[earlier]//__dual_hook/__dual_idle}
            done
        fi
        text=${text//__dual_hook/__dual_idle} head=${head//__dual_hook/__dual_idle}
        if [ "$head" != "$text" ]; then
            text=$head$newline$__dual_entry$newline${text#"$head"}
        elif ((index > 0)); then
            text=$__dual_entry index=$((index + 1))
        else
            text=${text:+$text$newline}$__dual_entry
        fi
        # A string stays a string: an array cannot be exported.
        # shellcheck disable=SC2178
        if ((index > 0)); then PROMPT_COMMAND[index]=$text; else PROMPT_COMMAND=$text; fi
    }
    __dual_moves=0 __dual_knows_traps='' __dual_traces=${__dual_traces-}
    __dual_go_last
    # `bash -ic` shows no prompt, so the trap must be set now. bash hides the user's trap from a sourced file, and from
    # that file's RETURN trap too, so this one replaces it.
    if [ -n "${BASH_EXECUTION_STRING-}" ]; then
        __dual_wrap_mise
        __dual_trace_alone
    fi
    # The rest is for zsh, and bash could not read it.
    return 0
fi
