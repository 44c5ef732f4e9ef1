#!/usr/bin/env bash
# Runs in tools/guest --rdma 2, and leaves what doctor and suite hardware print in the current folder.
# Usage: hardware.sh FOLDER_OF_PROGRAMS
set -u
PATH=$1:$PATH
export RAILYARD_KEY=s3cret-key

# With a boot id of its own, the server counts as another machine.
cat /proc/sys/kernel/random/uuid >boot_id
RAILYARD_RAILS="=rxe1,lo" unshare --mount sh -c 'mount --bind boot_id /proc/sys/kernel/random/boot_id &&
  exec railyard bench --serve --quiet --listen 127.0.0.1' &
export RAILYARD_RAILS="=rxe0,lo"

railyard suite hardware --host 127.0.0.1 --out results --set transport=verbs \
  --set size=256KiB --set iters=5 --set warmup=0 --set timeout=200 >suite.out 2>suite.err

mkdir broken
echo "not a library" >broken/libibverbs.so.1
export LD_LIBRARY_PATH=$PWD/broken
railyard doctor --json >broken-doctor.json
printf '[[case]]\nneeds = ["transport"]\ntransport = "verbs"\n' >verbs.toml
railyard suite verbs.toml --host 127.0.0.1 --out broken --json >broken-suite.json
exit 0
