# The rest keeps them first in an interactive shell on the host.
if status is-interactive; and not test -e @RUNTIME@
    function __dual_restore --on-event fish_prompt
        # A PATH that is set for one command or function is not the shell's.
        if test "$PATH[1]" != @BIN@; and not set -ql PATH; and test -e @BIN@/dual
            __dual_put_first
        end
    end

    # `mise activate` defines a function that calls mise by its full path, and so passes over dual's `mise`.
    function __dual_wrap_mise --on-event fish_prompt
        if functions -q mise; and not functions mise | string match -q '*__dual_mise*'
            functions -e __dual_mise
            functions -c mise __dual_mise
            function mise
                if test -x @BIN@/mise; and not contains -- "$argv[1]" deactivate hook-env sh shell
                    command @BIN@/mise $argv
                else
                    __dual_mise $argv
                end
            end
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
