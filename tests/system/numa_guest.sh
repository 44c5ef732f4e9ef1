#!/bin/bash
# Runs in `tools/guest --nodes 2 --pci`, and leaves what it sees in the current folder for test_numa_guest.py.
set -eu
railyard=$1

await_links() {
  until [[ $(</sys/class/net/node0a/operstate) == up && $(</sys/class/net/node1a/operstate) == up ]]; do sleep 0.1; done
}

# With NVIDIA's vendor number, each node's display adapter passes for a GPU.
echo 0x10de >/run/vendor
for device in /sys/bus/pci/devices/*; do
  if [[ $(<"$device/class") == 0x038000 ]]; then mount --bind /run/vendor "$device/vendor"; fi
done
for node in 0 1; do
  echo "address add 10.79.$node.1/24 dev node${node}a"
  echo "link set node${node}a up"
done | ip -batch -
await_links

"$railyard" topo --json >live.json
lstopo-no-graphics --whole-io --of xml >hwloc.xml

observe() { # NAME PREFIX...
  "${@:2}" -- grep -hE 'Cpus_allowed_list|stack' /proc/self/status /proc/self/numa_maps >"$1.txt" 2>"$1.err"
}
export CUDA_VISIBLE_DEVICES=1,0 # rank 0 is on node 1
LOCAL_RANK=0 observe rank0 "$railyard" run
LOCAL_RANK=1 observe rank1 "$railyard" run
LOCAL_RANK=0 observe bound "$railyard" run --memory bind
LOCAL_RANK=0 observe confined taskset -c 0 "$railyard" run

# The engine, against a server at the other end of both cables.
ip netns add far
for node in 0 1; do
  echo "link set node${node}b netns far" >>/run/move
  printf '%s\n' "address add 10.79.$node.2/24 dev node${node}b" "link set node${node}b up" >>/run/raise
done
ip -batch /run/move
ip -n far -batch /run/raise
await_links
ip netns exec far "$railyard" bench --serve --open --quiet >/dev/null 2>server.err &
until [[ $(ss -N far -Hltn) ]]; do sleep 0.1; done

bench=("$railyard" bench --transport tcp --timeout 60)
# Only the first chunk is placed by topology alone. Later ones follow the rates, which an emulator makes erratic.
# --inflight makes the buffer larger than 256 KiB, below which the engine does not ask where it lies.
first_chunk=(--size 16K --inflight 32 --warmup 0 --iters 1 --quiet --json)
for affinity in near far; do
  for run in {1..9}; do
    LOCAL_RANK=0 "$railyard" run -- "${bench[@]}" 10.79.0.2 "${first_chunk[@]}" --affinity $affinity >"$affinity$run.json"
  done
done

# Small blocks are packed through staging memory. The first rate is printed after the warm-up, so the worker has
# pinned itself by then, and no thread ends before the timed run does.
: >client.err
"${bench[@]}" 10.79.1.2 --rails =node1a --size 256K --block 256 --warmup 1 --seconds 600 2>>client.err &
client=$!
until grep -q GB/s client.err; do
  kill -0 $client || { cat client.err >&2; exit 1; }
  sleep 0.2
done
kill -STOP $client
grep 'prefer.* N[01]=' /proc/$client/numa_maps >staging.txt
grep -hE '^(Name|Cpus_allowed_list)' /proc/$client/task/*/status >threads.txt
kill -KILL $client
