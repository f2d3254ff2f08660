# Puts dual's shims first on PATH. `dual setup` writes this file anew.
function __dual_put_first
    set -l others
    for entry in $PATH
        test "$entry" = @BIN@; or set -a others $entry
    end
    set -gx PATH @BIN@ $others
end
__dual_put_first
