#!/usr/bin/env bash
# Runs in tools/guest --rdma 4, and leaves NAME.out, NAME.err and NAME.status for each scenario in the current folder.
# Usage: guest.sh FOLDER_OF_PROGRAMS SCENARIO...
# shellcheck disable=SC2317 # the scenarios are called by name
set -u
PATH=$1:$PATH
shift

conformance() { RAILYARD_LOG=info RAILYARD_RAILS="=rxe0,rxe1" conformance_tests --gtest_filter="$1"; }

scenario_keys() { rdma_tests --gtest_filter='RdmaKeys.*/Verbs'; }
scenario_conformance() { conformance 'Verbs/*/Host:Verbs/*/Fake'; }
scenario_some_conformance() { conformance 'Verbs/*.TheStatistics*/Host:Verbs/*.NothingLandsThroughARevokedLease/Host'; }

scenario_memlock() (
  ulimit -l 64
  setpriv --bounding-set -ipc_lock railyard bench --transport verbs --size 4K
)

# Its GID is then made of its MAC address.
scenario_no_address() {
  ip -4 address flush dev rail3
  railyard bench --transport verbs --rails =rxe3 --size 1M --iters 2 --warmup 0 --json --quiet
  local status=$?
  ip address add 10.78.0.4/24 dev rail3
  return $status
}

await_note() { # SCENARIO WORDS
  until grep -q "$2" "$1.err"; do
    kill -0 "$client" || return
    sleep 0.2
  done
}

# Two devices a side. With a boot id of its own, the server counts as another machine.
start_bench() { # SECONDS
  cat /proc/sys/kernel/random/uuid >boot_id
  RAILYARD_RAILS="=rxe2,rxe3" unshare --mount sh -c 'mount --bind boot_id /proc/sys/kernel/random/boot_id &&
    exec railyard bench --serve --open --once --quiet --listen 127.0.0.1' &
  RAILYARD_RAILS="=rxe0,rxe1" railyard bench 127.0.0.1 --size 4M --seconds "$1" --warmup 4 --timeout 30 --json &
  client=$!
}

# One device falls silent, and then the other loses its link.
scenario_failover() {
  start_bench 20
  await_note failover GB/s
  sleep 2
  ip link set port1 nomaster
  await_note failover 'rail rxe1 is down'
  sleep 2
  ip link set port0 down
  wait "$client"
  local status=$?
  ip link set port1 master fabric
  ip link set port0 up
  wait
  return $status
}

# A soft-RoCE device goes with its link. The kernel finishes that only once the engine has closed it, so this comes last.
scenario_removal() {
  start_bench 8
  await_note removal GB/s
  sleep 2
  ip link delete rail1 &
  wait "$client"
}

for name; do
  "scenario_$name" >"$name.out" 2>"$name.err"
  echo $? >"$name.status"
  echo "$name ended after $SECONDS s"
done
