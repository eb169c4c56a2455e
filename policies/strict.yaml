# The rule set `strict`: `baseline`, tightened for code that is not trusted.
# It stops debuggers and profilers that look into other processes.
# A rule here replaces the rule of the same name in `baseline`.
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata:
  name: strict
spec:
  workloads:
    - tag: agent
  rules:
    - name: pagemap
      paths: [/proc/*/pagemap]
      action: deny
      message: >-
        pagemap holds hundreds of GiB, and reveals how a process uses memory.
        Read `status` or `smaps_rollup` beside it.

    - name: own-process
      paths: [/proc/self/environ]
      action: allow
      message: A process already has its own environment.

    - name: process-memory
      paths: [/proc/self/mem]
      action: cap
      maxMemoryShare: auto
      message: >-
        Reading all of a process's memory makes it take up every page that it has only reserved.
        Read the regions that `smaps` beside it shows as resident.

    - name: other-processes
      paths: [/proc/*/environ, /proc/*/mem]
      action: deny
      message: >-
        Another process's memory and environment can hold its secrets.
        Read `status` or `cmdline` beside it.

    - name: endless-devices
      paths: [/dev/zero, /dev/full, /dev/random, /dev/urandom]
      action: cap
      maxBytes: 64MiB
      maxMemoryShare: auto
      maxDiskShare: auto
      message: >-
        This device never ends. Ask for a fixed amount, as `head -c` does;
        make large files with `fallocate` or `truncate`.

    - name: zram-hot-add
      paths: [/sys/class/zram-control/hot_add]
      action: deny
      message: >-
        Each read of this file creates a block device.
        `zramctl` without `--find` lists the ones that exist.
  include: [baseline]
