# The rule set `baseline`: stops accidents, and leaves ordinary programs working.
# `include: [baseline]` takes these rules from the copy inside the binary.
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata:
  name: baseline
spec:
  workloads:
    - tag: agent
  rules:
    # Debuggers and allocators seek to the pages they want; only a search streams from 0.
    - name: pagemap
      paths: [/proc/*/pagemap]
      action: cap
      maxSequential: 1MiB
      maxWalked: 64MiB
      maxBytes: 1GiB
      message: >-
        pagemap reports a size of 0 but holds hundreds of GiB of binary data.
        Leave /proc out of searches and copies; to look up a page, seek to it.

    - name: page-frames
      paths: [/proc/kpagecount, /proc/kpageflags, /proc/kpagecgroup]
      action: cap
      maxMemoryShare: auto
      maxBytes: 1GiB
      message: >-
        This binary table has an entry for every page of physical memory.
        Leave /proc out of searches and copies; to look up a page, seek to it.

    # Debuggers read what they need. A scanner reads every page, which makes an untouched one real.
    - name: process-memory
      paths: [/proc/*/mem]
      action: cap
      maxMemoryShare: auto
      message: >-
        Reading all of a process's memory makes it take up every page that it has only reserved.
        Read the regions that `smaps` beside it shows as resident.

    # No flat limit: `dd` streams many GiB to make a swap file, and keeps none of it.
    - name: endless-devices
      paths: [/dev/zero, /dev/full, /dev/random, /dev/urandom]
      action: cap
      maxMemoryShare: auto
      maxDiskShare: auto
      maxDiscarded: 4GiB
      # The kernel checks this one by itself, so it holds while the guard is down.
      maxRetained: 1GiB
      message: >-
        This device never ends, so reading all of it fills memory or a disk, or runs for ever.
        Check where symlinks lead. Ask for a fixed amount that fits in memory, or on the disk.

    - name: trace-buffer
      paths: [/sys/kernel/tracing/**/trace]
      action: cap
      maxBytes: 64MiB
      message: >-
        While tracing is on, this file grows as fast as it is read.
        Write 0 to `tracing_on` beside it first, or take a part of it with `head`.

    # Denied, not capped: after a failed read, tar and rsync pad to the stated size.
    - name: kernel-memory
      paths: [/proc/kcore, /proc/vmcore]
      action: deny
      message: >-
        This is an image of the kernel's memory, and can be terabytes long.
        Leave /proc out of searches and copies.

    - name: raw-memory
      paths: [/dev/mem, /dev/kmem, /dev/port]
      action: deny
      message: >-
        This device reads memory or hardware registers directly, which can hang the machine.
        Leave /dev out of searches and copies.

    - name: kernel-log
      paths: [/proc/kmsg]
      action: deny
      message: >-
        Reading /proc/kmsg waits for ever, and takes messages away from the system's logger.
        Use `dmesg`.

    - name: trace-pipes
      paths:
        - /sys/kernel/tracing/**/trace_pipe
        - /sys/kernel/tracing/**/trace_pipe_raw
        - /sys/kernel/tracing/**/snapshot_raw
      action: deny
      message: >-
        Reading a trace pipe waits for ever, and consumes the trace.
        Write 0 to `tracing_on` beside it, and read the file `trace`.

    - name: apparmor-revision
      paths:
        - /sys/kernel/security/apparmor/revision
        - /sys/kernel/security/apparmor/policy/**/revision
      action: deny
      message: >-
        Reading this file waits until AppArmor's policy next changes.
        Leave /sys out of searches; `aa-status` shows the policy.

    - name: wakeup-count
      paths: [/sys/power/wakeup_count]
      action: deny
      message: >-
        Reading this file waits for as long as any wake-up source is active.
        Leave /sys out of searches and copies.

    - name: watchdog
      paths: [/dev/watchdog*]
      action: deny
      message: >-
        Opening a watchdog starts a timer that reboots the machine.
        Its state is in /sys/class/watchdog.

    # Programs that talk to a terminal open it for writing too, or with O_NONBLOCK.
    # Even the open may wait, and the reader's own terminal is exempt.
    - name: terminals
      paths: [/dev/tty*, /dev/console, /dev/ptmx, /dev/pts/*, /dev/hvc*, /dev/rfcomm*, /dev/vport*]
      action: deny
      when: blocking
      message: >-
        Reading a terminal or a serial port waits until something is sent, which may be never.
        To listen for a while, open it for writing too: `timeout 5 cat 0<>DEVICE`.
        For its settings, use `stty -F DEVICE`.

    - name: kernel-log-device
      paths: [/dev/kmsg]
      action: deny
      when: blockingRead
      except: dmesg
      message: >-
        After the last message, reading /dev/kmsg waits for ever.
        Use `dmesg`.

    # Only the read is refused: `hwclock` and others open these in the same way, for an ioctl.
    - name: waiting-devices
      paths:
        - /dev/input/*
        - /dev/psaux
        - /dev/hidraw*
        - /dev/uinput
        - /dev/uhid
        - /dev/rtc*
        - /dev/hpet
        - /dev/ptp*
        - /dev/pps*
        - /dev/gpiochip*
        - /dev/uio*
        - /dev/rfkill
        - /dev/usbmon*
        - /dev/vhci
        - /dev/vhost-*
        - /dev/dri/*
        - /dev/snd/*
      action: deny
      when: blockingRead
      except: evtest
      message: >-
        Reading this device waits for an event that may never come.
        Leave /dev out of searches and copies; to poll it, open it with O_NONBLOCK.

    - name: repeating-devices
      paths: [/dev/hwrng, /dev/vga_arbiter, /dev/cpu/*/cpuid]
      action: deny
      when: blockingRead
      except: rngd
      message: >-
        This device never ends. Leave /dev out of searches and copies.
        To take a fixed amount, use `dd iflag=nonblock count=1`.

    - name: hibernation
      paths: [/dev/snapshot]
      action: deny
      message: >-
        Opening /dev/snapshot starts to prepare the machine for hibernation.
        Leave /dev out of searches and copies.

    - name: debugfs
      paths: [/sys/kernel/debug/**]
      action: deny
      message: >-
        Files in debugfs run drivers' debugging code, which can block or crash the kernel.
        Leave /sys out of searches; a policy can allow the one file that you need.

    - name: pci-firmware
      paths: [/sys/devices/**/vpd, /sys/devices/**/rom]
      action: deny
      message: >-
        Reading this file talks to a PCI device's firmware, and some devices stall or reset.
        `lspci` describes the device.

  # These are about what a process does, whatever the file. They hold under `exec` and `attach`.
  processRules:
    - name: out-of-memory
      message: >-
        Work on less at a time. Look for a huge file or line, a regular expression with wide
        repeats, or a command whose output never ends.

    - name: search-fifo
      after: 2s
      message: >-
        A FIFO is no file to search. Skip it, as `grep -D skip` and `find -type f` do.

    # A password manager may serve `.env` through a FIFO, once a person has answered its prompt.
    - name: agent-fifo
      after: 2m
      message: >-
        Reading a FIFO waits until something writes to it.
        Start its writer first, or read it with a command that has a timeout.

    - name: broken-pipe
      after: 1s
      message: >-
        SIGPIPE is ignored here, so `head` does not end the commands before it.
        Take a fixed amount at the start of the pipeline, as `head -c` does.

    - name: long-wait
      after: 5s
      message: >-
        If that was not meant, skip the FIFO or start its other end first.
        For a prompt, give the command its input, or an option that stops it asking.

    - name: long-walk
      after: 8s
      message: >-
        If that was not meant, start from a narrower directory, and do not follow links.
