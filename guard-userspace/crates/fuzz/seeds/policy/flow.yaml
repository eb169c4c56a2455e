apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata: { name: a }
spec:
  workloads: [{ unit: a@.service }, { cgroup: /a/**/b* }, { user: 7 }, { env: A=b }]
  rules:
    - &zero { name: z, paths: [/dev/zero, "/dev/char/1:9"], action: cap, maxBytes: 1.5MiB, maxDiskShare: 2.5% }
    - { name: k, paths: ["/proc/*/m?m"], action: deny, when: blocking, message: "No." }
