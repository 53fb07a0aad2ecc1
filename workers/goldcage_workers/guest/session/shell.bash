# Makes a new bash one of a session's shells. It is bash's BASH_ENV, so it runs before the script,
# which stays bash's own, with its own line numbers. shell.py names the variables that it is given.
#
# The state is pairs of a name and the code that restores it, each ended by a NUL. A name that is no
# variable's starts with a dot. No other program is needed. Each `return` has its status, as in a
# trap a bare one gives that of the script.

{ __goldcage_set=$SHELLOPTS; set +aeuvx; } 2>/dev/null # The environment may have set options.

# The variables that bash keeps for itself.
__goldcage_special="_ BASH BASHOPTS BASHPID BASH_ALIASES BASH_ARGC BASH_ARGV BASH_ARGV0 BASH_CMDS
    BASH_COMMAND BASH_LINENO BASH_MONOSECONDS BASH_REMATCH BASH_SOURCE BASH_SUBSHELL BASH_TRAPSIG
    BASH_VERSINFO BASH_VERSION BASH_XTRACEFD COMP_WORDBREAKS DIRSTACK EPOCHREALTIME EPOCHSECONDS
    EUID FUNCNAME GROUPS HISTCMD LINENO PIPESTATUS POSIXLY_CORRECT PPID PWD RANDOM SECONDS
    SHELLOPTS SHLVL SRANDOM UID"
declare -A __goldcage_is_special
for __goldcage_name in $__goldcage_special; do __goldcage_is_special[$__goldcage_name]=yes; done

# Lists the variables in __goldcage_names. Only `declare -p` shows one that has no value yet.
__goldcage_list_variables() {
    declare -p >|"$__goldcage_state,scratch" || return 1
    mapfile -t __goldcage_lines <"$__goldcage_state,scratch"
    : >|"$__goldcage_state,scratch"
    __goldcage_names=()
    for __goldcage_line in "${__goldcage_lines[@]}"; do
        __goldcage_name=${__goldcage_line:8:500} # Past `declare `.
        __goldcage_name=${__goldcage_name#* }
        __goldcage_name=${__goldcage_name%%=*}
        # An older bash prints a value's newlines as they are, so a line may be anything.
        case $__goldcage_name in __goldcage_* | "" | *[![:alnum:]_]*) continue ;; esac
        [[ ${__goldcage_is_special[$__goldcage_name]} ]] || __goldcage_names+=("$__goldcage_name")
    done
}

# Whether the variable that a name now stands for has an attribute.
__goldcage_has() {
    declare -p "$1" >|"$__goldcage_state,scratch" &&
        mapfile -n 1 __goldcage_lines <"$__goldcage_state,scratch" &&
        [[ ${__goldcage_lines:0:30} =~ ^declare\ -[^\ ]*$2 ]]
}

# After an `exit` in a function, its variables still hide the shell's own. This uncovers one.
__goldcage_uncover() {
    if __goldcage_has "$1" n; then unset -n "$1"; fi # Or what follows would reach its target.
    declare -gt "$1" # It marks the global one, and means nothing else to a variable.
    for __goldcage_line in "${FUNCNAME[@]}"; do
        __goldcage_has "$1" t && declare -g +t "$1" && return 0
        unset -v "$1"
    done
    return 1
}

__goldcage_print_variables() {
    __goldcage_list_variables || return 1
    for __goldcage_name in "${__goldcage_names[@]}"; do
        ((__goldcage_depth <= 2)) || __goldcage_uncover "$__goldcage_name" || continue
        # A step's own variable is for that step, unless its script changed it.
        __goldcage_given=__goldcage_own_$__goldcage_name
        if [[ ${!__goldcage_given+set} && ${!__goldcage_name} == "${!__goldcage_given}" ]]; then
            printf '%s\0%s\0' "$__goldcage_name" "${__goldcage_hidden[$__goldcage_name]}"
        else
            printf '%s\0' "$__goldcage_name" && { declare -p "$__goldcage_name"; printf '\0'; }
        fi || return 1
    done
}

# One by one, as bash prints a few in a form that it cannot read back.
__goldcage_print_functions() {
    declare -F >|"$__goldcage_state,scratch" || return 1
    mapfile -t __goldcage_lines <"$__goldcage_state,scratch"
    for __goldcage_line in "${__goldcage_lines[@]}"; do
        __goldcage_name=${__goldcage_line##* }
        [[ $__goldcage_name == trap || $__goldcage_name == __goldcage_* ]] && continue
        printf '.function\0' && declare -fp -- "$__goldcage_name" && printf '\0' || return 1
    done
}

__goldcage_print_state() {
    # The script's functions may have taken the names of the commands that are used here.
    builtin set -- : alias declare mapfile printf return unset
    builtin printf '.function\0' && { builtin declare -f "$@"; builtin unset -f "$@"; }
    printf '\0.aliases\0' && alias -p && printf '\0.umask\0' && builtin umask -p || return 1
    [[ ${DIRSTACK[0]} ]] || builtin cd .
    __goldcage_name=${DIRSTACK[0]:-$PWD}
    [[ $__goldcage_name == "$__goldcage_gone" ]] && __goldcage_name=${__goldcage_saved[.folder]}
    printf '\0%s' .set "$__goldcage_set" .shopt "$__goldcage_shopt" .folder "$__goldcage_name" ||
        return 1
    for ((__goldcage_at = ${#DIRSTACK[@]} - 1; __goldcage_at > 0; __goldcage_at--)); do
        printf '\0.pushed\0%s' "${DIRSTACK[__goldcage_at]}" || return 1
    done
    printf '\0' && __goldcage_print_variables && __goldcage_print_functions && printf '.end\0\0'
}

# Spoils the shell that it runs in, and keeps $?. The agent takes the file only if it is whole.
__goldcage_save() {
    __goldcage_status=$? __goldcage_set=$SHELLOPTS __goldcage_shopt=$BASHOPTS
    __goldcage_depth=${#FUNCNAME[@]}
    builtin set +aekuvx +o posix
    builtin shopt -u nocasematch extdebug localvar_unset
    builtin trap - DEBUG ERR RETURN
    if ! __goldcage_print_state >|"$__goldcage_state,new"; then
        builtin echo >&3 "goldcage: the shell did not keep this script's changes, as its" \
            "variables and functions do not fit; unset large ones"
        builtin true >|"$__goldcage_state,new" >|"$__goldcage_state,scratch"
    fi
    builtin return "$__goldcage_status"
}

__goldcage_on_exit='{ __goldcage_save; } 3>&2 2>/dev/null'

# Puts the save before the script's own EXIT trap, and in a subshell, so that the trap finds all as
# it was. In a list, so that `set -e` does not take the $? that it passes on for a failure.
__goldcage_save_on_exit() {
    builtin local __goldcage_trap __goldcage_ours='{ (__goldcage_save) && :; } 3>&2 2>/dev/null; '
    __goldcage_trap=$(builtin trap -p EXIT) || builtin return 1
    builtin eval "builtin set -- $__goldcage_trap"
    if [[ ! ${3-} ]]; then
        builtin trap "$__goldcage_on_exit" EXIT
    elif [[ $3 != *__goldcage_save* ]]; then
        builtin trap -- "$__goldcage_ours$3" EXIT
    fi
}

# Bash has one EXIT trap, which the script may want too. The rest hides that this is a function.
__goldcage_wrap_trap() {
    trap() {
        builtin local __goldcage_status=0 __goldcage_return
        builtin trap "$@" 2>&3 || __goldcage_status=$?
        if [[ $BASHPID == "$$" ]]; then __goldcage_save_on_exit; fi
        # Bash would put back the caller's ERR trap if this left none.
        if [[ ${1-} != -p && " $* " == *" ERR "* && ! $(builtin trap -p ERR) ]]; then
            builtin trap '' ERR
        fi
        # A RETURN trap runs as this returns, so for that once it only sets the real one.
        __goldcage_return=$(builtin trap -p RETURN)
        if [[ $__goldcage_return ]]; then builtin trap -- "builtin $__goldcage_return" RETURN; fi
        builtin return "$__goldcage_status"
    } 3>&2 2>/dev/null
    declare -ft trap
}

__goldcage_read_state() {
    # The variables that bash began with are in the state, unless the shell has unset them.
    eval 'set --' '"${!'{{A..Z},{a..z},_}'@}"'
    for __goldcage_name; do
        [[ $__goldcage_name == __goldcage_* || ${__goldcage_is_special[$__goldcage_name]} ]] ||
            unset -v "$__goldcage_name"
    done
    while IFS= read -rd '' __goldcage_name && IFS= read -rd '' __goldcage_code; do
        case $__goldcage_name in
        .pushed) pushd -n -- "$__goldcage_code" >/dev/null ;;
        .function) __goldcage_functions+=("$__goldcage_code") ;;
        .*) __goldcage_saved[$__goldcage_name]=$__goldcage_code ;;
        *) __goldcage_hidden[$__goldcage_name]=$__goldcage_code ;;
        esac
    done <"$__goldcage_state"
    # In any other folder, `rm *` would remove what its author did not mean.
    cd -- "${__goldcage_saved[.folder]}" || {
        printf >&3 "goldcage: the shell's folder %q is gone; cd to an absolute path\n" \
            "${__goldcage_saved[.folder]}"
        cd "$__goldcage_gone"
    }
    unset -v OLDPWD
}

__goldcage_begin_anew() {
    shopt -s expand_aliases
    for __goldcage_given in "${!__goldcage_own_@}"; do
        __goldcage_name=${__goldcage_given#__goldcage_own_}
        [[ ${!__goldcage_name+set} ]] || continue
        printf -v __goldcage_code 'declare -x %s=%q' "$__goldcage_name" "${!__goldcage_name}"
        __goldcage_hidden[$__goldcage_name]=$__goldcage_code
    done
}

# One command, so that bash has read all of it before the shell's aliases and options apply. It is
# in no function, where `declare` would make local variables.
{
    declare -A __goldcage_saved=() __goldcage_hidden=()
    __goldcage_functions=()
    export -n "${!__goldcage_@}"
    readonly __goldcage_{state,gone,on_exit,is_special} # A script may unset all that it finds.
    unset -v BASH_ENV
    if [[ ${__goldcage_bash_env-} ]]; then export BASH_ENV=$__goldcage_bash_env; fi
    if [[ $__goldcage_saves ]]; then
        : >|"$__goldcage_state,new" >|"$__goldcage_state,scratch" # Before any umask of the shell's.
        trap "$__goldcage_on_exit" EXIT
        __goldcage_wrap_trap
    fi
    if [[ -e $__goldcage_state ]]; then __goldcage_read_state; else __goldcage_begin_anew; fi
    unset -f __goldcage_{wrap_trap,read_state,begin_anew}

    for __goldcage_name in "${!__goldcage_hidden[@]}"; do
        __goldcage_given=__goldcage_own_$__goldcage_name
        [[ ${!__goldcage_given+set} ]] && continue
        __goldcage_code=${__goldcage_hidden[$__goldcage_name]:9} # Past `declare -`.
        unset -v "__goldcage_hidden[$__goldcage_name]"
        __goldcage_flags=${__goldcage_code:0:12} __goldcage_flags=${__goldcage_flags%% *}
        if [[ $__goldcage_flags == *i* ]]; then # As an integer, a value that is none would end this.
            eval "declare -g${__goldcage_flags//[ir]/} ${__goldcage_code#* }"
            declare "-${__goldcage_flags//[!ir]/}" "$__goldcage_name"
        elif [[ $__goldcage_code ]]; then
            eval "declare -$__goldcage_code"
        fi
    done
    for __goldcage_given in "${!__goldcage_own_@}"; do
        declare -x "${__goldcage_given#__goldcage_own_}=${!__goldcage_given}"
    done

    if [[ ${__goldcage_saved[.set]+set} ]]; then
        shopt -s extglob # A function may have been read with it.
        eval "${__goldcage_saved[.umask]}${__goldcage_saved[.aliases]}"
        for __goldcage_code in "${__goldcage_functions[@]}"; do
            builtin eval -- "$__goldcage_code" ||
                builtin printf >&3 'goldcage: the shell forgot its function %q, %s\n' \
                    "${__goldcage_code%% *}" "as bash cannot read it back; define it again"
        done
        __goldcage_functions=()
        builtin eval "
            builtin shopt -u ${BASHOPTS//:/ }; builtin shopt -s ${__goldcage_saved[.shopt]//:/ }; \
            builtin shopt -u extdebug; builtin set +Bh -o ${__goldcage_saved[.set]//:/ -o }"
    else
        eval "set -o ${__goldcage_set//:/ -o }"
        if [[ -f ${BASH_ENV-} ]]; then . "$BASH_ENV" 2>&3 3>&-; fi
    fi
} 3>&2 2>/dev/null
