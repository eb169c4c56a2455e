# Guards this host's containers that carry the label readguard.dev/tag=agent.
#
#   docker compose up --detach --wait
#
# Enforcement outlives the container. To end it:
#
#   docker compose down && docker compose run --rm readguard unload
name: readguard

services:
  readguard:
    image: ${READGUARD_IMAGE:-localhost/readguard:0.2.0}
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    pull_policy: never
    command: [run, --docker, --persist, --output=json, --policy=/etc/readguard/policies]
    environment:
      # Through the host's root: a mounted socket would go dead when the engine replaces it.
      DOCKER_HOST: unix:///proc/1/root${READGUARD_DOCKER_SOCKET:-/run/docker.sock}
      READGUARD_MOUNT_BPFFS: "true"
    restart: unless-stopped
    # It loads eBPF programs, and knows processes and cgroups as the host does.
    privileged: true
    pid: host
    cgroup: host
    network_mode: none
    read_only: true
    # The kernel's tables count against this too.
    mem_limit: 256m
    volumes:
      # A policy file, or a directory of them.
      - type: bind
        source: ${READGUARD_POLICIES:-../policies/default.yaml}
        target: /etc/readguard/policies
        read_only: true
        bind: { create_host_path: false }
      - /run/readguard:/run/readguard
      - /sys/fs/bpf:/sys/fs/bpf
      - /sys/fs/cgroup:/sys/fs/cgroup:ro
    healthcheck:
      test: [CMD, readguard, status, --healthy]
      interval: 10s
      start_period: 1m
    logging:
      driver: json-file
      options: { max-size: 10m, max-file: "3" }
