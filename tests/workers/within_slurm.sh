#!/bin/sh
# Usage: within_slurm.sh SCRATCH COMMAND...
# Runs COMMAND beside a real single-node Slurm, in namespaces that end with it. Needs root.
set -eu
if [ $$ != 1 ]; then
    exec unshare --net --pid --fork --mount-proc --kill-child sh "$0" "$@"
fi
scratch=$1
shift
host=$(hostname -s)

ip link set lo up
ip addr add 127.0.0.2/8 dev lo # With only 127.0.0.1, Slurm's getaddrinfo finds no address.

mkdir -p "$scratch/state" "$scratch/spool"
export SLURM_CONF="$scratch/slurm.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$scratch/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=UP
CONF

await() {
    timeout 60 sh -c "until $1; do sleep 0.2; done" || { cat "$scratch/log"; exit 1; }
}

mungekey --create --keyfile="$scratch/munge.key"
munged --foreground --force --key-file="$scratch/munge.key" --socket="$scratch/munge.sock" \
    --pid-file="$scratch/munged.pid" --seed-file="$scratch/munge.seed" >>"$scratch/log" 2>&1 &
await "test -S '$scratch/munge.sock'"
slurmctld -D >>"$scratch/log" 2>&1 &
slurmd -D >>"$scratch/log" 2>&1 &
await "sinfo --noheader --format=%T 2>/dev/null | grep -qx idle"

"$@"
