# zsh has no BASH_ENV, so Codex sets ZDOTDIR to this file's directory. `dual setup` writes this file anew.
. @DIRECTORY@/env.sh
# If ZDOTDIR still leads here, this zsh only starts another, which reads the user's file.
[[ ${ZDOTDIR-} == @DIRECTORY@ || ! -r ${ZDOTDIR:-$HOME}/.zshenv ]] || . "${ZDOTDIR:-$HOME}/.zshenv"
