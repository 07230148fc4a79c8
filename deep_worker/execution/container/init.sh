# A container's first process. It needs only a POSIX shell. $1 and $2 are the user's name and address for git.
# The other arguments are paths that must be mount points. Its first line gives the numbers of those that are not.
# It answers the keeper's requests, and ends with its input, which ends the container.

# A request is "SIGNAL COMMAND SCOPE SESSION...". The scope "all" also takes the processes of no known command.
# The answer is the number of processes that were found, and their sessions.
serve() {
    while read -r signal command scope sessions; do
        true >"/dev/shm/.ended-$command" # in case it has yet to start
        found=' ' count=0
        for folder in /proc/[0-9]*; do
            pid=${folder#/proc/} stat=
            while IFS= read -r line; do stat=$line; done <"$folder/stat"
            set -f; set -- ${stat##*) }; set +f
            [ "${1:-Z}" = Z ] || [ "$pid" = 1 ] || [ "$pid" = "$server" ] && continue
            if [ "$scope" = all ] || has "$2" "$found" || has "$4" "$sessions" || is_of "$folder"; then
                found="$found$pid " count=$((count + 1))
                has "$4" "$sessions" || sessions="$sessions $4"
            fi
        done
        [ $count = 0 ] || kill "-$signal" $found
        echo "$count $sessions"
    done
}

has() {
    case " $2 " in *" $1 "*) return 0 ;; esac
    return 1
}

is_of() {
    while IFS= read -r line || [ -n "$line" ]; do
        case $line in *"DEEP_WORKER_COMMAND=$command"*) return 0 ;; esac
    done <"$1/environ"
    return 1
}

mount_of() {
    while read -r key value; do [ "$key" = mnt_id: ] && echo "$value"; done 4<"$1" </proc/self/fdinfo/4
}

is_covered() {
    [ -p "$1" ] && return 1 # opening a named pipe would block
    own=$(mount_of "$1") above=$(mount_of "${1%/*}")
    [ -n "$own" ] && [ -n "$above" ] && [ "$own" != "$above" ]
}

exec 3<&0 2>/dev/null
trap exit TERM
cd /
[ -w "$HOME" ] || { export HOME=/tmp/home; mkdir -p "$HOME"; }
[ -z "$1" ] || git config --global user.name "$1"
[ -z "$2" ] || git config --global user.email "$2"
shift 2
number=0 uncovered=
for path; do
    is_covered "$path" || uncovered="$uncovered $number"
    number=$((number + 1))
done
echo "ready$uncovered $(command -v bash || echo /bin/sh)"
{ read -r server _ </proc/self/stat; serve; } <&3 &
wait $! # which also collects orphans
