#!/bin/sh
# Runs a real `systemd --user` in namespaces of its own, until its standard input closes.
# $1 is an empty directory, on which the control groups are mounted meanwhile.
set -eu

mount -t cgroup2 none "$1"
group=$1/ckptd-test-$$
mkdir "$group"

sh -c 'echo $$ >"$0/cgroup.procs"; exec "$@"' "$group" \
    unshare --mount --pid --fork --cgroup --net --mount-proc --kill-child sh -ec '
        mount -t tmpfs tmpfs /run
        mkdir -p /run/systemd/system "$XDG_RUNTIME_DIR"
        # A sandbox needs these nodes where PID 1 would have made them.
        ln -s "$XDG_RUNTIME_DIR/systemd/inaccessible" /run/systemd/inaccessible
        mount -t cgroup2 none /sys/fs/cgroup
        /lib/systemd/systemd --user &
        wait' &
namespace=$!

read -r _ || true
kill -KILL "$namespace"
until find "$group" -depth -type d -exec rmdir {} + 2>/dev/null; do sleep 0.1; done
