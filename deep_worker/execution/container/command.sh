# Runs one command in a container. $1 is the shell, $2 the command, and $3 what to say if memory runs out.

count_kills() {
    for _file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
        [ -r $_file ] && while read -r _key _value; do [ "$_key" = oom_kill ] && _kills=$_value; done <$_file
    done
}

[ -e "/dev/shm/.ended-$DEEP_WORKER_COMMAND" ] && exit 143
count_kills
_before=$_kills
[ -w "$HOME" ] || export HOME=/tmp/home
(eval "$DEEP_WORKER_EXPORTS"; unset DEEP_WORKER_EXPORTS; exec "$1" -c -- "$2")
_code=$?
count_kills
[ "$_kills" = "$_before" ] || echo "$3" >&2
exit $_code
