
# This one comes after every hook of the prompt, in whatever order those are.
__dual_before_line() {
    # The trap and the options must outlast this function.
    setopt no_local_options
    __dual_restore
    __dual_notice_shims
    # A single command cannot both change PATH and go on to another.
    [[ ${3-} == *[\;\&\|$'\n']* ]] || return 0

    # zsh runs no trap between the commands of `a && b`. So the trap runs inside the file or function that changes
    # PATH, after each of its commands. It is set for one line only, to keep the line editor fast.
    __dual_read_trap
    __dual_suspend local_traps
    [[ -n $__dual_trap ]] || __dual_suspend debug_before_cmd
    # `dual trust && tool` makes a shim in the middle of the line.
    if [[ $3 == *dual* ]]; then
        __dual_suspend hash_cmds
        rehash
    fi
    # A function, unlike a list of commands, also runs in a subshell.
    eval "TRAPDEBUG() { __dual_step && :
        $__dual_trap
    }"
}

__dual_after_line() {
    setopt no_local_options
    if [[ ${functions[TRAPDEBUG]-} == *__dual_step* ]]; then
        unfunction TRAPDEBUG
        if [[ -n $__dual_trap_is_list ]]; then
            trap -- "$__dual_trap" DEBUG
        elif [[ -n $__dual_trap ]]; then
            functions[TRAPDEBUG]=$__dual_trap
        fi
    fi
    [[ -z ${__dual_suspended-} ]] || setopt ${=__dual_suspended}
    __dual_suspended=
    __dual_prompt || :
}

# Turns an option off until the line has ended.
__dual_suspend() {
    setopt no_local_options
    [[ -o $1 ]] || return 0
    unsetopt $1
    __dual_suspended+=" $1"
}

# Sets __dual_trap to the user's own trap, which is a function or a list of commands.
__dual_read_trap() {
    emulate -L zsh
    __dual_trap=${functions[TRAPDEBUG]-} __dual_trap_is_list=
    [[ -z $__dual_trap ]] || return 0
    local -a words
    # A subshell would list no traps. This kind of temporary file takes no process.
    () { trap >|$1; words=(${(Z:n:)"$(<$1)"}) } =(<<<'')
    local end=${words[(ie)DEBUG]}
    ((end > $#words)) || __dual_trap=${(Q)words[end-1]} __dual_trap_is_list=yes
}

__dual_step() {
    local code=$?
    [[ ${(t)PATH} == *local* ]] || __dual_restore_if_displaced
    return $code
}

__dual_go_last() { __dual_go_last_after_cd; }

() {
    emulate -L zsh
    typeset -ga precmd_functions preexec_functions chpwd_functions
    precmd_functions=("${precmd_functions[@]:#__dual_after_line}" __dual_after_line)
    preexec_functions=("${preexec_functions[@]:#__dual_before_line}" __dual_before_line)
    __dual_go_last
}

# `zsh -ic` shows no prompt.
if [[ -n ${ZSH_EXECUTION_STRING-} ]]; then
    __dual_after_line
    __dual_before_line '' '' "$ZSH_EXECUTION_STRING"
fi
