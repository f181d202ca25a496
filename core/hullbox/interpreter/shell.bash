# shellcheck shell=bash
# The child of the bash kernel. An interrupt, or a failure under `set -e`, ends the cell and not the shell.
exec {__requests}<&"$1" {__replies}>&"$2"
eval "exec $1<&- $2>&-"
set -E --
shopt -s expand_aliases

# With extdebug, a DEBUG trap that fails with 2 returns from the function or the file that is running.
__unwind='shopt -s extdebug; trap "__is_outside_cells" DEBUG'
__is_outside_cells() { return $((${#FUNCNAME[@]} > 1 ? 2 : 0)); }
# shellcheck disable=SC2064,SC2154
trap "__status=130; set +e; $__unwind" INT
# shellcheck disable=SC2064,SC2154
trap "__failure=\$?; if [[ \$- == *e* && \$BASH_SUBSHELL == 0 ]]; then __status=\$__failure; set +e; $__unwind; fi" ERR

while IFS= read -r -u "$__requests" __request || { (($? > 128)) && continue; }; do
    trap - DEBUG
    shopt -u extdebug
    set -E
    __status=
    # shellcheck disable=SC1090
    source "$__request"
    printf '{"status": %d}\n' "${__status:-$?}" >&"$__replies"
    set +e
done
