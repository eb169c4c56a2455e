# shellcheck shell=bash
# Runs the manual's commands as they are written there.

sudo() { "$@"; }

enter_clone() {
    cd "$(mktemp -d)" && chmod 755 . && cp -r /payload/deploy /payload/policies .
}

# typed PAGE TEXT: runs the page's first command that holds TEXT, from a block or between backticks.
typed() {
    local command
    command=$(sed -z 's/\\\n//g' "/payload/docs/start/$1.md" | awk -F '`' '
        /^```/ { in_block = !in_block; next }
        in_block { print; next }
        { for (i = 2; i <= NF; i += 2) print $i }' | grep -F -- "$2" | sed -n 1p)
    [[ $command ]] || { echo "the manual has no command with: $2" && return 1; }
    eval "$command"
}

# works PAGE TEXT [PATTERN]: that command succeeds, or in time prints a line that matches.
# Each step builds on the last, so none is tried after a failure.
works() {
    # shellcheck disable=SC2154 # checks.sh counts them.
    ((failures == 0)) || return
    if (($# == 2)); then
        check "$2" typed "$@"
    else
        check "$2" within 300 prints "$3" typed "$1" "$2"
    fi
}
