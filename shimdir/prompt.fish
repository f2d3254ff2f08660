# The rest keeps them first in an interactive shell on the host.
if status is-interactive; and not test -e @RUNTIME@
    function __dual_restore --on-event fish_prompt
        # A PATH that is set for one command or function is not the shell's.
        if test "$PATH[1]" != @BIN@; and not set -ql PATH; and test -e @BIN@/dual
            __dual_put_first
        end
    end

    # At once, for the rest of the line. Shims that were taken out wait for the prompt, or a loop that
    # empties PATH would never end.
    function __dual_path_changed --on-variable PATH
        if contains -- @BIN@ $PATH
            __dual_restore
        end
    end
end
