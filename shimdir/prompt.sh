# shellcheck shell=bash
# The rest keeps them first in an interactive bash or zsh on the host. Other shells read no further.
case $- in *i*) ;; *) return 0 ;; esac
if [ -z "${BASH_VERSION-}${ZSH_VERSION-}" ] || [ -e @RUNTIME@ ]; then return 0; fi
__dual_bin=@BIN@

# Assigning PATH also empties the shell's table of commands.
__dual_restore() {
    [ -z "${ZSH_VERSION-}" ] || emulate -L zsh
    case ${PATH-}: in "$__dual_bin":*) return 0 ;; esac
    [ -e "$__dual_bin/dual" ] || return 0
    __dual_displaced=${PATH-}
    __dual_put_first "$__dual_bin"
}

# Starts no process, unless the last line changed PATH.
__dual_prompt() {
    local code=$?
    [ -z "${ZSH_VERSION-}" ] || emulate -L zsh
    # When this changes, it was most likely another hook that changed PATH, and not the line.
    local place="${PWD-} ${DIRENV_DIFF-} ${__MISE_DIFF-}"
    __dual_restore
    # Nothing is said at the first prompt, nor of a hook that makes the same change at every one.
    if [ -n "${__dual_place-}" ] && [ -n "${__dual_displaced-}" ] && [ "$__dual_displaced" != "${__dual_before-}" ]; then
        if __dual_may_have_run "$place"; then __dual_warn; fi
    fi
    __dual_place=$place __dual_before=${__dual_displaced-} __dual_displaced=
    __dual_go_last
    return "$code"
}

# Whether the last line may have run a command after it changed PATH.
__dual_may_have_run() {
    local rest=${__dual_line-} part has_switched='' separators=$';&|\n'
    [ -n "${ZSH_VERSION-}" ] || rest=$(HISTTIMEFORMAT='' builtin history 1)
    rest=${rest//'>&'/}
    rest=${rest//'&>'/}
    while [ -n "$rest" ]; do
        part=${rest%%["$separators"]*}
        rest=${rest#"$part"}
        rest=${rest#?}
        case " $part " in
        *activate[\ \"\']* | *' nvm '* | *' fnm '* | *' workon '* | *' PATH='*) has_switched=yes ;;
        *[![:space:]]*) [ -z "$has_switched" ] || return 0 ;;
        esac
    done
    [ -z "$has_switched" ] && [ "$1" = "$__dual_place" ]
}

# Names the commands that are routed or guarded here, and that did not find their shim.
__dual_warn() {
    local shim name rest names=''
    for shim in "$__dual_bin"/*; do
        name=${shim##*/} rest=$__dual_displaced:
        while [ -n "$rest" ] && [ ! -x "${rest%%:*}/$name" ]; do rest=${rest#*:}; done
        if [ -z "$rest" ] || [ "${rest%%:*}/$name" -ef "$shim" ]; then continue; fi
        case $name:$("$__dual_bin/dual" explain --json "$name" 2>/dev/null) in
        docker* | podman* | nerdctl* | colima:*) ;;
        *'"action":"host"'*) continue ;;
        esac
        names=${names:+$names, }$name
    done
    [ -z "$names" ] || printf '%s\n' >&2 \
        "dual: that line passed over the shims for $names: if it went on to call one, that ran on the host, unchecked" \
        "hint: the shims are first again now; next time, change PATH on a line of its own"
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

if [ -n "${ZSH_VERSION-}" ]; then
    # This one comes after every hook of the prompt, in whatever order those are.
    __dual_before_line() {
        emulate -L zsh
        __dual_restore
        __dual_line=${3-} __dual_displaced=
    }
    __dual_after_line() { __dual_prompt || :; }
    __dual_go_last() { __dual_go_last_after_cd; }
    __dual_install() {
        emulate -L zsh
        typeset -ga precmd_functions preexec_functions chpwd_functions
        precmd_functions=("${precmd_functions[@]:#__dual_after_line}" __dual_after_line)
        preexec_functions=("${preexec_functions[@]:#__dual_before_line}" __dual_before_line)
        __dual_go_last
    }
else
    # A child shell may inherit PROMPT_COMMAND without the functions, so it names this variable.
    # The `&&` keeps a failed command's status from `set -e` and from an ERR trap.
    # shellcheck disable=SC2016
    __dual_hook=__dual_prompt __dual_idle=__dual_keep_status __dual_entry='${__dual_hook-} && :'
    __dual_keep_status() { return "$?"; }
    __dual_go_last() {
        [ -z "${chpwd_functions+set}" ] || __dual_go_last_after_cd
        # A prompt that has wrapped the old PROMPT_COMMAND is left alone, and so in the end is a hook
        # that insists on being last.
        case ${PROMPT_COMMAND[*]-} in *"$__dual_entry"*) [ "$__dual_moves" -ge 8 ] || __dual_install ;; esac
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
    __dual_moves=0
fi
__dual_install
