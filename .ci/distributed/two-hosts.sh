#!/usr/bin/env bash
# Runs MPICH's mpiexec with two ranks on one host and the rest on another. The hosts are new network
# namespaces, each with a name of its own, joined by a veth pair. Last it prints the link's traffic.
set -euo pipefail

FIRST=10.77.0.1
SECOND=10.77.0.2

case $1 in
--as-ssh)
  # mpiexec starts its proxy on a host with: HOST COMMAND...
  if [[ $2 == "$SECOND" ]]; then
    exec nsenter --target "$SECOND_HOST_PID" --net --uts sh -c "${*:3}"
  fi
  exec sh -c "${*:3}"
  ;;
--on-first-host) ;;
*) exec unshare --net --uts bash "$0" --on-first-host "$@" ;;
esac

scratch=$(mktemp -d)
unshare --net --uts sleep infinity >/dev/null 2>&1 &
export SECOND_HOST_PID=$!
trap 'kill "$SECOND_HOST_PID"; rm -rf "$scratch"' EXIT
until [[ $(cat "/proc/$SECOND_HOST_PID/comm") == sleep ]]; do sleep 0.05; done

set_up() {
  echo "hostname $1 && ip link set lo up && ip address add $2/24 dev wire && ip link set wire up"
}
ip link add wire type veth peer name wire netns "$SECOND_HOST_PID"
sh -c "$(set_up first-host $FIRST)"
nsenter --target "$SECOND_HOST_PID" --net --uts sh -c "$(set_up second-host $SECOND)"

# The kernel notices the carrier a little later, and until then libfabric cannot use the link.
is_up() { "$@" ip -brief link show wire | grep -q ' UP '; }
until is_up env && is_up nsenter --target "$SECOND_HOST_PID" --net; do sleep 0.05; done

printf '#!/bin/sh\nexec bash "%s" --as-ssh "$@"\n' "$(realpath "$0")" >"$scratch/remote-shell"
chmod +x "$scratch/remote-shell"

# UCX would see one kernel, and use shared memory.
MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=wire \
  "$2" -launcher rsh -launcher-exec "$scratch/remote-shell" -iface wire \
  -hosts "$FIRST:2,$SECOND:2" "${@:3}"

awk '/wire:/ { printf "{\"bytesBetweenHosts\":%d}\n", $2 + $10 }' /proc/net/dev
