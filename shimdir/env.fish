# Puts dual's shims first on PATH, once. `dual setup` writes this file anew.
set -l dual_bin @BIN@
while set -l dual_index (contains -i -- $dual_bin $PATH)
    set -e PATH[$dual_index]
end
set -gx PATH $dual_bin $PATH
